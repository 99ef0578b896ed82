//go:build unix

package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"go.uber.org/goleak"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// binary is the command as a user would build it.
var binary string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "qlock")
	if err != nil {
		panic(err)
	}
	binary = filepath.Join(dir, "qlock")
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-o", binary, ".").CombinedOutput(); err != nil {
		panic(fmt.Sprintf("%v\n%s", err, out))
	}
	goleak.VerifyTestMain(m, goleak.Cleanup(func(code int) { _ = os.RemoveAll(dir); os.Exit(code) }))
}

// shell runs the command with $QLOCK_REDIS set to a server of the test's.
type shell struct {
	*testing.T
	url    string
	server *testserver.Redis
	locks  *core.Client
}

func newShell(t *testing.T, redisArgs ...string) *shell {
	t.Parallel()
	server := testserver.StartRedis(t, redisArgs...)
	return &shell{t, server.URL(), server, locktest.Client(t, server.Client(t), core.WithLabel("billing"))}
}

// transcript is output that can be read while it is written.
type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

type process struct {
	*exec.Cmd
	t              *testing.T
	stdout, stderr transcript
	// done is closed once the process, and all that share its output, have ended.
	done chan struct{}
}

func (s *shell) command(args ...string) *process {
	p := &process{Cmd: exec.Command(binary, args...), t: s.T, done: make(chan struct{})}
	p.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "QLOCK_") })
	p.Env = append(p.Env, "QLOCK_REDIS="+s.url)
	p.Stdout, p.Stderr = &p.stdout, &p.stderr
	p.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // away from the terminal of whoever runs the tests
	return p
}

func (p *process) start() *process {
	p.t.Helper()
	if err := p.Start(); err != nil {
		p.t.Fatal(err)
	}
	go func() { _ = p.Wait(); close(p.done) }()
	p.t.Cleanup(func() {
		_ = p.Process.Kill()
		testserver.Receive(p.t, p.done)
		if p.t.Failed() {
			p.t.Logf("%q printed:\n%s", p.Args[1:], p.output())
		}
	})
	return p
}

func (s *shell) start(args ...string) *process { return s.command(args...).start() }

// run runs the command to its end, and checks its exit code.
func (s *shell) run(code int, args ...string) *process {
	s.Helper()
	return s.start(args...).exits(code)
}

func (p *process) exits(code int) *process {
	p.t.Helper()
	testserver.Receive(p.t, p.done)
	if got := p.ProcessState.ExitCode(); got != code {
		p.t.Fatalf("%q exited with %d, want %d", p.Args[1:], got, code)
	}
	return p
}

func (p *process) output() string { return p.stdout.String() + p.stderr.String() }

// says checks that the texts were printed in this order, with all of stdout before stderr.
func (p *process) says(texts ...string) *process {
	p.t.Helper()
	rest := p.output()
	for _, text := range texts {
		var found bool
		if _, rest, found = strings.Cut(rest, text); !found {
			p.t.Fatalf("%q did not print %q where expected", p.Args[1:], text)
		}
	}
	return p
}

func (p *process) omits(texts ...string) {
	p.t.Helper()
	for _, text := range texts {
		if strings.Contains(p.output(), text) {
			p.t.Fatalf("%q printed %q", p.Args[1:], text)
		}
	}
}

func (p *process) await(text string) *process {
	p.t.Helper()
	testserver.Eventually(p.t, "the output "+text, func() bool { return strings.Contains(p.output(), text) })
	return p
}

func (p *process) signal(sig syscall.Signal) *process {
	p.t.Helper()
	if err := p.Process.Signal(sig); err != nil {
		p.t.Fatal(err)
	}
	return p
}

func decode[T any](p *process) (v T) {
	p.t.Helper()
	if err := json.Unmarshal([]byte(p.stdout.String()), &v); err != nil {
		p.t.Fatal(err)
	}
	return v
}

func (s *shell) hold(name string, opts ...core.Option) *core.Lease {
	s.Helper()
	return locktest.Hold(s, s.locks, name, opts...)
}

func (s *shell) wait(name string) <-chan error { return locktest.Wait(s, s.locks, name) }

func (s *shell) inspect(name string) core.LockInfo { return locktest.Inspect(s, s.locks, name) }

func (s *shell) expectHeld(name string, want bool) {
	s.Helper()
	if got := s.inspect(name).Locked; got != want {
		s.Fatalf("%q is held: %v, want %v", name, got, want)
	}
}

// awaitFree waits until an evicted holder has confirmed.
func (s *shell) awaitFree(name string) {
	s.Helper()
	locktest.AwaitHolders(s, s.locks, name, 0)
}
