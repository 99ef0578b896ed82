package testserver

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"
	"time"
)

// portAttempts bounds the retries when another process takes a free port
// before the server binds it.
const portAttempts = 5

// process is a running command that does not outlive the test binary.
type process struct {
	cmd    *exec.Cmd
	exited chan struct{}
	err    error // set before exited is closed
}

// spawn starts cmd, which gets lastSignal if this process dies.
func spawn(cmd *exec.Cmd, lastSignal syscall.Signal) (*process, error) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	signalOnParentDeath(cmd.SysProcAttr, lastSignal)
	p := &process{cmd: cmd, exited: make(chan struct{})}
	started := make(chan error)
	go func() {
		// To the kernel the parent is the thread that forked, so keep it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			p.err = cmd.Wait()
		}
		close(p.exited)
	}()
	return p, <-started
}

// signal fails only for a process that has exited, which needs no signal.
func (p *process) signal(sig os.Signal) { _ = p.cmd.Process.Signal(sig) }

func (p *process) stop(sig os.Signal) {
	p.signal(sig)
	<-p.exited
}

// serve starts a server that logs to logPath, and polls until it is ready.
func serve(cmd *exec.Cmd, stop syscall.Signal, logPath string, ready func() bool) (*process, error) {
	log, err := os.Create(logPath)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	p, err := spawn(cmd, stop)
	if err != nil {
		return nil, err
	}
	timeout := time.After(Timeout)
	for !ready() {
		select {
		case <-time.After(pollInterval):
			continue
		case <-p.exited:
		case <-timeout:
			p.stop(stop)
		}
		output, err := os.ReadFile(logPath)
		return nil, errors.Join(fmt.Errorf("%s did not come up:\n%s", cmd.Path, output), p.err, err)
	}
	return p, nil
}

// FreeAddr returns a loopback address on which nothing listened a moment ago.
func FreeAddr(tb testing.TB) string {
	tb.Helper()
	l := listen(tb)
	defer l.Close()
	return l.Addr().String()
}

func listen(tb testing.TB) net.Listener {
	tb.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	return l
}

func portOf(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}
