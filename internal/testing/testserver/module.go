package testserver

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

// builtModule is the content of qlock's module, since nothing would remove a file that all tests shared.
var builtModule = sync.OnceValues(func() ([]byte, error) {
	dir, err := os.MkdirTemp("", "qlock-module-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	file := filepath.Join(dir, "qlock.so")
	if err := BuildModule(file); err != nil {
		return nil, err
	}
	return os.ReadFile(file)
})

// BuildModule runs "make module", with further flags for go.
func BuildModule(file string, flags ...string) error {
	root, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/queuedlock/qlock").Output()
	if err != nil {
		return fmt.Errorf("find the checkout: %w", err)
	}
	build := exec.Command("make", "-C", strings.TrimSpace(string(root)), "module", "MODULE="+file, "MODULE_FLAGS="+strings.Join(flags, " "))
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("make module: %w\n%s", err, output)
	}
	return nil
}

// ModuleFile returns the path of qlock's module, which lasts until the test ends.
func ModuleFile(tb testing.TB) string {
	tb.Helper()
	file := filepath.Join(tb.TempDir(), "qlock.so")
	content, err := builtModule()
	if err == nil {
		err = os.WriteFile(file, content, 0o700)
	}
	if err != nil {
		tb.Fatal(err)
	}
	return file
}

// WithModule returns the arguments with which a Redis loads the module.
func WithModule(tb testing.TB) []string {
	tb.Helper()
	return []string{"--loadmodule", ModuleFile(tb)}
}

// WithoutModule is an argument for a Redis that must not load the module, whatever $QLOCK_MODULE says.
const WithoutModule = "--without-module"

var started atomic.Int64

// moduleArgs adds the module to a server's arguments, unless they decide that. $QLOCK_MODULE gives it to
// "all" the servers, or to every other if it is "mixed", or to "none".
func moduleArgs(tb testing.TB, args []string) []string {
	tb.Helper()
	if slices.Contains(args, "--loadmodule") || slices.Contains(args, WithoutModule) {
		return slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return arg == WithoutModule })
	}
	switch setting := os.Getenv("QLOCK_MODULE"); {
	case setting == "all", setting == "mixed" && started.Add(1)%2 == 1:
		return slices.Concat(args, WithModule(tb))
	case !slices.Contains([]string{"", "mixed", "none"}, setting):
		tb.Fatalf("QLOCK_MODULE is %q, and can be all, mixed or none", setting)
	}
	return args
}

// ModuleCalls returns how often the module's command has run since the server started.
func (r *Redis) ModuleCalls(tb testing.TB) int {
	tb.Helper()
	return r.Count(tb, "cmdstat_qlock.apply")
}
