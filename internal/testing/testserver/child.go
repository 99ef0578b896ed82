package testserver

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"
)

const roleVariable = "QLOCK_TEST_ROLE"

// Roles names the programs that [StartChild] can run.
type Roles map[string]func(args []string) error

// RunRole must come first in TestMain. In a process that [StartChild] started
// it runs the role and exits; in the test process it does nothing.
func RunRole(roles Roles) {
	name, isChild := os.LookupEnv(roleVariable)
	if !isChild {
		return
	}
	err := fmt.Errorf("no role is named %q", name)
	if role, ok := roles[name]; ok {
		err = role(os.Args[1:])
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "child %s: %v\n", name, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Child is the test binary, running in a role as a process of its own.
type Child struct {
	// Lines carries the child's standard output, and is closed when that ends.
	Lines <-chan string

	proc *process
}

// StartChild runs a role given to [RunRole]. The child shares this process's
// standard error, and is killed when the test ends.
func StartChild(tb testing.TB, role string, args ...string) *Child {
	tb.Helper()
	binary, err := os.Executable()
	if err != nil {
		tb.Fatal(err)
	}
	return StartChildOf(tb, binary, role, args...)
}

// StartChildOf is [StartChild] for a role of another test binary.
func StartChildOf(tb testing.TB, binary, role string, args ...string) *Child {
	tb.Helper()
	output, stdout, err := os.Pipe()
	if err != nil {
		tb.Fatal(err)
	}
	defer stdout.Close()
	cmd := exec.Command(binary, args...)
	// Halting makes a data race visible even in a child that is killed later.
	cmd.Env = append(os.Environ(), roleVariable+"="+role, "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	cmd.Stdout, cmd.Stderr = stdout, os.Stderr
	proc, err := spawn(cmd, syscall.SIGKILL)
	if err != nil {
		_ = output.Close()
		tb.Fatal(err)
	}

	lines := make(chan string, 4096)
	go func() {
		defer close(lines)
		defer output.Close()
		for scanner := bufio.NewScanner(output); scanner.Scan(); {
			lines <- scanner.Text()
		}
	}()
	child := &Child{Lines: lines, proc: proc}
	tb.Cleanup(func() {
		child.Kill()
		for open := true; open; {
			_, open = <-lines
		}
	})
	return child
}

// Line returns the child's next line, and fails the test if there is none.
func (c *Child) Line(tb testing.TB) string {
	tb.Helper()
	line, open := receive(tb, c.Lines)
	if !open {
		tb.Fatalf("the child ended before its next line: %v", c.Wait(tb))
	}
	return line
}

// Signal sends sig to the child.
func (c *Child) Signal(sig os.Signal) { c.proc.signal(sig) }

// PID returns the child's process id.
func (c *Child) PID() int { return c.proc.cmd.Process.Pid }

// Kill ends the child with SIGKILL and waits until it is gone.
func (c *Child) Kill() { c.proc.stop(syscall.SIGKILL) }

// Wait waits for the child to exit, and returns an error unless its status was 0.
func (c *Child) Wait(tb testing.TB) error {
	tb.Helper()
	Receive(tb, c.proc.exited)
	return c.proc.err
}
