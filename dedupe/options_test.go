package dedupe

import (
	"math"
	"testing"
	"time"

	"github.com/queuedlock/qlock/dedupe/internal/entry"
)

func TestTheChanceOfAnEarlyRefreshGrowsTowardsExpiry(t *testing.T) {
	const trials = 20000
	cfg, now := config{beta: 2}, time.Now()
	for _, left := range []time.Duration{time.Minute, 4 * time.Second, time.Second, 0} {
		e, refreshes := entry.Entry{Kind: entry.Value, FreshUntil: now.Add(left), LoadTime: time.Second}, 0
		for range trials {
			if cfg.wantsRefresh(e, now) {
				refreshes++
			}
		}
		if got, want := float64(refreshes)/trials, math.Exp(-left.Seconds()/2); math.Abs(got-want) > 0.03 {
			t.Errorf("with %v left the chance is %.3f, want %.3f", left, got, want)
		}
	}
}
