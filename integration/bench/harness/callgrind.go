package harness

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// CountedRedis is a Redis under callgrind. Its count of instructions repeats from
// run to run, however busy the machine is.
type CountedRedis struct {
	*testserver.Redis
	profile string
	dumps   int
}

// StartCountedRedis skips the benchmark if valgrind is not installed. Its profiles are kept if
// $QLOCK_PROFILES names a directory.
func StartCountedRedis(b *testing.B, args ...string) *CountedRedis {
	if _, err := exec.LookPath("valgrind"); err != nil {
		b.Skip("counting instructions needs valgrind")
	}
	dir := b.TempDir()
	if kept := os.Getenv("QLOCK_PROFILES"); kept != "" {
		dir = kept
	}
	r, wrapper := &CountedRedis{profile: filepath.Join(dir, "callgrind.out")}, filepath.Join(dir, "redis")
	// Two commands that nothing else sends start and end a count. valgrind runs one thread at a time, so
	// without fair scheduling a thread of the module's runtime can spin for seconds while it waits for another.
	script := fmt.Sprintf("#!/bin/sh\nexec valgrind --tool=callgrind --fair-sched=yes --zero-before=lolwutCommand "+
		"--dump-before=lastsaveCommand --callgrind-out-file='%s' '%s' \"$@\"\n", r.profile, cmp.Or(os.Getenv("QLOCK_REDIS_SERVER"), "redis-server"))
	Check(b, os.WriteFile(wrapper, []byte(script), 0o700))
	b.Setenv("QLOCK_REDIS_SERVER", wrapper)
	// callgrind cannot follow the signals with which the module's runtime preempts goroutines. That
	// runtime sees its environment only if Redis leaves the process's title alone.
	b.Setenv("GODEBUG", "asyncpreemptoff=1")
	r.Redis = testserver.StartRedis(b, append(args, "--hz", "1", "--set-proc-title", "no")...)
	return r
}

var totals = regexp.MustCompile(`(?m)^totals: (\d+)`)

// Count returns how many instructions Redis runs during f.
func (r *CountedRedis) Count(b *testing.B, f func()) float64 {
	r.Do(b, "lolwut", "version", "1")
	f()
	r.Do(b, "lastsave")
	r.dumps++
	profile, err := os.ReadFile(fmt.Sprint(r.profile, ".", r.dumps))
	Check(b, err)
	total := totals.FindSubmatch(profile)
	if total == nil {
		b.Fatal("callgrind wrote no total")
	}
	return parseFloat(b, string(total[1]))
}
