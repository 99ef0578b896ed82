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
	if violation := judgeRate(holds, r.losses); violation != "" {
		r.t.Error(violation)
	}
}

// judgeRate checks every span between two grants in which Redis lost no data. A token is
// the server's time of its grant, which may be up to CatchUp after the scheduled one.
func judgeRate(holds []hold, losses []loss) string {
	var grants []instant
	for _, h := range holds {
		grants = append(grants, instant(h.Token*1000))
	}
	slices.Sort(grants)
	var first, due instant // of the span that comes nearest to the bound
	for i, at := range grants {
		forgotten := func(l loss) bool {
			return l.lastToken == 0 && l.from <= at && l.to >= grants[i-1] && l.touches(ratedLock)
		}
		if i == 0 || due < at || slices.ContainsFunc(losses, forgotten) {
			first, due = at, at
		}
		if early := due.sub(at); early > (rateBurst-1)*rateInterval+store.CatchUp {
			return fmt.Sprintf("rate: %d grants from %v to %v", due.sub(first)/rateInterval+1, first, at)
		}
		due = due.add(rateInterval)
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
	if within, over := judgeRate(every(rateInterval), nil), judgeRate(every(rateInterval*9/10), nil); within != "" || over == "" {
		t.Errorf("the verdicts are %q and %q", within, over)
	}
}
