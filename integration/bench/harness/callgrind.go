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

// StartCountedRedis skips the benchmark if valgrind is not installed.
func StartCountedRedis(b *testing.B) *CountedRedis {
	if _, err := exec.LookPath("valgrind"); err != nil {
		b.Skip("counting instructions needs valgrind")
	}
	dir := b.TempDir()
	r, wrapper := &CountedRedis{profile: filepath.Join(dir, "callgrind.out")}, filepath.Join(dir, "redis")
	// Two commands that nothing else sends start and end a count.
	script := fmt.Sprintf("#!/bin/sh\nexec valgrind --tool=callgrind --zero-before=lolwutCommand --dump-before=lastsaveCommand "+
		"--callgrind-out-file='%s' '%s' \"$@\"\n", r.profile, cmp.Or(os.Getenv("QLOCK_REDIS_SERVER"), "redis-server"))
	Check(b, os.WriteFile(wrapper, []byte(script), 0o700))
	b.Setenv("QLOCK_REDIS_SERVER", wrapper)
	r.Redis = testserver.StartRedis(b, "--hz", "1")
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
