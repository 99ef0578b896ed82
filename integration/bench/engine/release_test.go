package engine

import (
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/queuedlock/qlock/integration/bench/harness"
	"github.com/queuedlock/qlock/integration/release"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// BenchmarkBesideTheRelease gives the uncontended pairs a second over those of the last
// release. A server that can evict is asked for its count of evictions with each grant.
func BenchmarkBesideTheRelease(b *testing.B) {
	program, err := filepath.Abs("testdata/pairs/main.go")
	harness.Check(b, err)
	binaries := map[string]string{
		"release": release.Build(b, release.Checkout(b), "build", program),
		"present": release.Build(b, release.Root(b), "build", program),
	}
	for _, policy := range []string{"noeviction", "volatile-lru"} {
		for _, callers := range []int{1, 64} {
			b.Run(fmt.Sprintf("%s/goroutines=%d", policy, callers), func(b *testing.B) {
				server := testserver.StartRedis(b, "--maxmemory", "1gb", "--maxmemory-policy", policy)
				r := harness.Interleave(21, maps.Keys(binaries), func(_ int, name string) harness.Figures {
					output, err := exec.Command(binaries[name], "-redis", server.Addr, "-callers", strconv.Itoa(callers)).Output()
					harness.Check(b, err)
					pairs, err := strconv.ParseFloat(string(output), 64)
					harness.Check(b, err)
					return harness.Figures{pairsPerSecond: pairs}
				})
				b.ReportMetric(r["present"].Median(pairsPerSecond), pairsPerSecond)
				b.ReportMetric(r["present"].Median(pairsPerSecond)/r["release"].Median(pairsPerSecond), "x-release")
				b.ReportMetric(0, "ns/op")
			})
		}
	}
}
