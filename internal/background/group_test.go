package background

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestRetriesGrowApartAndEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tries []time.Duration
		start := time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		for range (Backoff{Min: time.Second, Max: 5 * time.Second, Growth: 1}).Tries(ctx) {
			tries = append(tries, time.Since(start)/time.Second)
		}
		if want := []time.Duration{0, 1, 3, 7, 12, 17}; !slices.Equal(tries, want) {
			t.Errorf("tried at %d s, want %d", tries, want)
		}
	})
}

func TestStopPreventsWhatIsPlannedAndWaitSeesWhatHasBegun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g Group
		finished := false
		g.After(time.Second, func() {
			time.Sleep(time.Minute)
			finished = true
		})
		g.After(time.Second, func() { t.Error("it ran although it was cancelled") })()
		g.After(3*time.Second, func() { t.Error("it ran after Stop") })
		time.Sleep(2 * time.Second)
		g.Stop()
		g.After(0, func() { t.Error("it was planned after Stop") })
		g.Wait(time.Hour)
		if !finished {
			t.Error("Wait returned while work was under way")
		}
	})
}
