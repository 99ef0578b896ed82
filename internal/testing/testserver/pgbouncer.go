package testserver

import (
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

const pgBouncerConfig = `[databases]
* = host=%s port=%s user=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = any
pool_mode = %s
default_pool_size = %d
`

// PgBouncerPoolSize is how many connections a pooler makes to its server.
const PgBouncerPoolSize = 20

// StartPgBouncer runs a pooler in front of a database until the test ends, and
// returns the URL that leads through it. mode is "session" or "transaction".
func StartPgBouncer(tb testing.TB, databaseURL, mode string) string {
	tb.Helper()
	target, err := url.Parse(databaseURL)
	if err != nil {
		tb.Fatal(err)
	}
	// Not tb.TempDir: the server's user may be unable to enter that.
	dir, err := os.MkdirTemp("", "qlock-pgbouncer-")
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = os.RemoveAll(dir) })
	for range portAttempts {
		pooled := *target
		pooled.Host = FreeAddr(tb)
		config := fmt.Sprintf(pgBouncerConfig, target.Hostname(), target.Port(), target.User.Username(),
			pooled.Port(), mode, PgBouncerPoolSize)
		var proc *process
		if proc, err = launchPgBouncer(dir, config); err == nil {
			tb.Cleanup(func() { proc.stop(syscall.SIGKILL) })
			return pooled.String()
		}
	}
	tb.Fatal(err)
	return ""
}

func launchPgBouncer(dir, config string) (*process, error) {
	binary, err := exec.LookPath("pgbouncer")
	if err != nil {
		binary = "/usr/sbin/pgbouncer" // which Debian keeps off a user's PATH
	}
	configFile, logFile := filepath.Join(dir, "pgbouncer.ini"), filepath.Join(dir, "pgbouncer.log")
	if err := os.WriteFile(configFile, []byte(config), 0o600); err != nil {
		return nil, err
	}
	cmd := exec.Command(binary, configFile)
	if os.Geteuid() == 0 { // PgBouncer refuses to run as root.
		owner, err := nobody()
		if err != nil {
			return nil, err
		}
		for _, path := range []string{dir, configFile} {
			if err := os.Chown(path, int(owner.Uid), int(owner.Gid)); err != nil {
				return nil, err
			}
		}
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: owner}
	}
	return serve(cmd, syscall.SIGKILL, logFile, func() bool {
		log, _ := os.ReadFile(logFile)
		return strings.Contains(string(log), "process up")
	})
}
