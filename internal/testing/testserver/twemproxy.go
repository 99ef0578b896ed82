package testserver

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

// StartTwemproxy runs a sharding proxy in front of servers until the test ends,
// and returns its host and port.
func StartTwemproxy(tb testing.TB, servers ...*Redis) string {
	tb.Helper()
	binary, err := exec.LookPath("nutcracker")
	if err != nil {
		binary = "/usr/sbin/nutcracker" // Debian's, which only root has on its PATH
	}
	dir := tb.TempDir()
	configFile := filepath.Join(dir, "nutcracker.yml")
	for range portAttempts {
		addr := FreeAddr(tb)
		config := fmt.Sprintf("locks:\n  listen: %s\n  redis: true\n  hash: md5\n  distribution: modula\n  servers:\n", addr)
		for _, server := range servers {
			config += fmt.Sprintf("   - %s:1\n", server.Addr)
		}
		if err := os.WriteFile(configFile, []byte(config), 0o600); err != nil {
			tb.Fatal(err)
		}
		cmd := exec.Command(binary, "--conf-file", configFile, "--stats-addr", "127.0.0.1", "--stats-port", portOf(FreeAddr(tb)))
		var proc *process
		if proc, err = serve(cmd, syscall.SIGKILL, filepath.Join(dir, "log"), func() bool { return answers(addr) }); err == nil {
			tb.Cleanup(func() { proc.stop(syscall.SIGKILL) })
			return addr
		}
	}
	tb.Fatal(err)
	return ""
}
