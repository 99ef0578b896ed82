package testserver

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

// SentinelGroup is the name under which a [Sentinel] watches its servers.
const SentinelGroup = "locks"

// Sentinel is a primary, its replica and a sentinel that watches them. So that
// a busy machine causes no failover, it starts none unless it is told to.
type Sentinel struct {
	// Addr is the sentinel's host and port.
	Addr string
	// Primary and Replica swap with each failover.
	Primary, Replica *Redis

	sentinel *Redis
}

// StartSentinel runs the three until the test ends.
func StartSentinel(tb testing.TB) *Sentinel {
	tb.Helper()
	s := &Sentinel{Primary: StartRedis(tb)}
	s.Replica = s.Primary.StartReplica(tb)
	dir := tb.TempDir()
	config := filepath.Join(dir, "sentinel.conf")
	addr := quietAddr(tb)
	text := fmt.Sprintf("bind 127.0.0.1\nport %s\ndir %q\nsentinel monitor %s 127.0.0.1 %s 1\n"+
		"sentinel down-after-milliseconds %[3]s 600000\nsentinel failover-timeout %[3]s 10000\n",
		portOf(addr), dir, SentinelGroup, portOf(s.Primary.Addr))
	if err := os.WriteFile(config, []byte(text), 0o600); err != nil {
		tb.Fatal(err)
	}
	proc, err := serve(exec.Command(s.Primary.binary, config, "--sentinel"), syscall.SIGKILL,
		filepath.Join(dir, "sentinel.log"), func() bool { return answers(addr) })
	if err != nil {
		tb.Fatal(err)
	}
	s.Addr, s.sentinel = addr, &Redis{Addr: addr, proc: proc}
	tb.Cleanup(s.sentinel.Kill)
	Eventually(tb, "the sentinel knows the replica", func() bool {
		replicas, _ := s.sentinel.try("sentinel", "replicas", SentinelGroup).Slice()
		return len(replicas) == 1
	})
	return s
}

// Crash kills the primary, and waits until the sentinel has noticed by itself
// and promoted the replica.
func (s *Sentinel) Crash(tb testing.TB) {
	tb.Helper()
	s.Primary.Kill()
	s.sentinel.Do(tb, "sentinel", "set", SentinelGroup, "down-after-milliseconds", "1000")
	s.awaitSwitch(tb)
	s.sentinel.Do(tb, "sentinel", "set", SentinelGroup, "down-after-milliseconds", "600000")
}

// Failover has the replica promoted, whether the primary is alive or not. A
// live one goes on as a primary for some seconds.
func (s *Sentinel) Failover(tb testing.TB) {
	tb.Helper()
	Eventually(tb, "the sentinel starts a failover", func() bool {
		return s.sentinel.try("sentinel", "failover", SentinelGroup).Err() == nil
	})
	s.awaitSwitch(tb)
}

func (s *Sentinel) awaitSwitch(tb testing.TB) {
	tb.Helper()
	s.Primary, s.Replica = s.Replica, s.Primary
	Eventually(tb, "the sentinel names the new primary", func() bool {
		fields, _ := s.sentinel.try("sentinel", "master", SentinelGroup).StringSlice()
		return len(fields) > 5 && fields[5] == portOf(s.Primary.Addr) // after name and ip
	})
}
