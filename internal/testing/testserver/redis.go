package testserver

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// Redis is a redis-server process.
type Redis struct {
	// Addr is the server's host and port.
	Addr string

	binary, dir string
	args        []string

	mu   sync.Mutex
	proc *process
}

// StartRedis runs a server until the test ends. It keeps nothing on disk
// unless args, which are added to its command line, say so. The binary is
// $QLOCK_REDIS_SERVER, or else redis-server.
func StartRedis(tb testing.TB, args ...string) *Redis {
	tb.Helper()
	binary := redisBinary(tb)
	var err error
	r := &Redis{binary: binary, dir: tb.TempDir(), args: moduleArgs(tb, args)}
	for range portAttempts {
		r.Addr = FreeAddr(tb)
		if err = r.launch(); err == nil {
			tb.Cleanup(r.Kill)
			return r
		}
	}
	tb.Fatal(err)
	return nil
}

// Start runs a killed server again, on the same port and directory.
func (r *Redis) Start(tb testing.TB) {
	tb.Helper()
	var err error
	// An outgoing connection may have borrowed the port for a moment.
	for range 50 {
		if err = r.launch(); err == nil {
			return
		}
		time.Sleep(100 * time.Millisecond)
	}
	tb.Fatal(err)
}

func (r *Redis) launch() error {
	logFile := filepath.Join(r.dir, "redis.log")
	args := append([]string{
		"--bind", "127.0.0.1", "--port", portOf(r.Addr), "--dir", r.dir,
		"--save", "", "--appendonly", "no",
	}, r.args...)
	proc, err := serve(exec.Command(r.binary, args...), syscall.SIGKILL, logFile, func() bool {
		// Connecting is not enough: the port may be another test's server.
		log, _ := os.ReadFile(logFile)
		listening := strings.Contains(strings.ToLower(string(log)), "ready to accept connections")
		return listening && answers(r.Addr)
	})
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.proc = proc
	return nil
}

// answers reports whether a Redis at addr has finished loading. A demand for
// a password is an answer too.
func answers(addr string) bool {
	conn, err := net.DialTimeout("tcp", addr, time.Second)
	if err != nil {
		return false
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	if _, err := conn.Write([]byte("*1\r\n$4\r\nPING\r\n")); err != nil {
		return false
	}
	reply := make([]byte, 64)
	n, err := conn.Read(reply)
	return err == nil && !strings.HasPrefix(string(reply[:n]), "-LOADING")
}

func (r *Redis) process() *process {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.proc
}

// Kill ends the server with SIGKILL and waits until it is gone.
func (r *Redis) Kill() { r.process().stop(syscall.SIGKILL) }

// Freeze stops the server with its connections open, so that calls hang.
func (r *Redis) Freeze() { r.process().signal(syscall.SIGSTOP) }

// Thaw lets a frozen server go on.
func (r *Redis) Thaw() { r.process().signal(syscall.SIGCONT) }

// URL returns the server's redis:// address.
func (r *Redis) URL() string { return "redis://" + r.Addr }

// Client returns a client with default options, closed when the test ends.
func (r *Redis) Client(tb testing.TB) *redis.Client { return newClient(tb, r.Addr) }

func newClient(tb testing.TB, addr string) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: addr})
	tb.Cleanup(func() { _ = client.Close() })
	return client
}
