package engine

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/queuedlock/qlock/integration/bench/harness"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// BenchmarkBesideTheRelease gives the uncontended pairs a second over those of the last
// release. A server that can evict is asked for its count of evictions with each grant.
func BenchmarkBesideTheRelease(b *testing.B) {
	builds := harness.BuildBoth(b, "testdata/pairs/main.go")
	for _, policy := range []string{"noeviction", "volatile-lru"} {
		for _, callers := range []int{1, 64} {
			b.Run(fmt.Sprintf("%s/goroutines=%d", policy, callers), func(b *testing.B) {
				server := testserver.StartRedis(b, "--maxmemory", "1gb", "--maxmemory-policy", policy)
				builds.Compare(b, 21, pairsPerSecond, "-redis", server.Addr, "-callers", strconv.Itoa(callers))
			})
		}
	}
}
