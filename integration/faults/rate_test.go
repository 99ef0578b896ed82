package faults

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/store"
)

const (
	ratedLock               = "rated:0"
	rateInterval, rateBurst = 50 * time.Millisecond, 2
)

func (c *caller) keepToRate() {
	c.use(ratedLock, 1, patience, c.briefly, core.Shared(), core.WithRate(1, rateInterval), core.WithBurst(rateBurst))
}

func (r *run) checkRate() {
	holds := r.holds[ratedLock]
	if len(holds) < 50 {
		r.t.Errorf("rate: only %d grants were made", len(holds))
	}
	if violation := judgeRate(holds, r.losses, r.hasOldWorkers); violation != "" {
		r.t.Error(violation)
	}
}

// judgeRate checks the spans between two grants in which Redis lost no data. A token is the
// server's time of its grant. Late grants may catch up, but only within a second. The released
// commit lets them do so across seconds too.
func judgeRate(holds []hold, losses []loss, hasOldWorkers bool) string {
	const perSecond = int(time.Second / rateInterval)
	var grants []instant
	for _, h := range holds {
		grants = append(grants, instant(h.Token*1000))
	}
	slices.Sort(grants)
	for i, from := range grants {
		for j := i + 1; j < min(len(grants), i+10*perSecond); j++ {
			turns, slack := j-i-(rateBurst-1), store.Jitter
			if turns < perSecond || hasOldWorkers {
				slack = store.CatchUp
			}
			forgotten := func(l loss) bool {
				return l.lastToken == 0 && l.from <= grants[j] && l.to >= from && l.touches(ratedLock)
			}
			if grants[j].sub(from)+slack < time.Duration(turns)*rateInterval && !slices.ContainsFunc(losses, forgotten) {
				return fmt.Sprintf("rate: %d grants from %v to %v", j-i+1, from, grants[j])
			}
		}
	}
	return ""
}

func TestTheJudgeOfTheRateFindsATenthTooMuch(t *testing.T) {
	every := func(gap time.Duration) (holds []hold) {
		for i := range 100 {
			holds = append(holds, hold{Token: int64(i+1) * gap.Microseconds()})
		}
		return holds
	}
	if within, over := judgeRate(every(rateInterval), nil, false), judgeRate(every(rateInterval*9/10), nil, true); within != "" || over == "" {
		t.Errorf("the verdicts are %q and %q", within, over)
	}
}
