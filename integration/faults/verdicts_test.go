package faults

import (
	"strings"
	"testing"
	"time"
)

func TestTheJudgeExcusesOnlyWhatALossTouched(t *testing.T) {
	ms := func(n int) instant { return instant(time.Duration(n) * time.Millisecond) }
	held := func(token int64, from, to int) hold {
		return hold{Lock: "mutex:0", Weight: 1, Token: token, Called: ms(from - 1), First: ms(from), Last: ms(to), Ended: ms(to)}
	}
	with := func(h hold, change func(*hold)) hold {
		change(&h)
		return h
	}
	restart := []loss{{from: ms(100), to: ms(200), touches: everyLock}}
	wipe := []loss{{from: ms(100), to: ms(200), touches: everyLock, mayOverlap: true}}
	elsewhere := []loss{{from: ms(100), to: ms(200), touches: func(string) bool { return false }, mayOverlap: true}}
	forced := []loss{{from: ms(100), to: ms(200), touches: everyLock, lastToken: 1}}
	revoked := func(h *hold) { h.Revoked = h.Last }
	for name, test := range map[string]struct {
		holds  []hold
		losses []loss
		want   string
	}{
		"turns":                       {[]hold{held(1, 10, 20), held(2, 30, 40)}, nil, ""},
		"an overlap":                  {[]hold{held(1, 10, 35), held(2, 30, 40)}, nil, "exclusion"},
		"a falling token":             {[]hold{held(2, 10, 20), held(1, 30, 40)}, nil, "exclusion"},
		"a forgotten holder":          {[]hold{held(1, 10, 500), held(2, 300, 400)}, wipe, ""},
		"one after a restart":         {[]hold{held(1, 10, 500), held(2, 300, 400)}, restart, "exclusion"},
		"a lease that a restart ends": {[]hold{with(held(1, 10, 250), revoked), held(2, 300, 400)}, restart, ""},
		"one that never learns":       {[]hold{held(1, 10, 1500), held(2, 300, 400)}, wipe, "exclusion"},
		"a loss of other locks":       {[]hold{held(1, 10, 500), held(2, 300, 400)}, elsewhere, "exclusion"},
		"an overlap before it":        {[]hold{held(1, 10, 500), held(2, 30, 40)}, wipe, "exclusion"},
		"an overlap after it":         {[]hold{held(1, 250, 500), held(2, 300, 400)}, wipe, "exclusion"},
		"an expiry with no margin":    {[]hold{with(held(1, 10, 20), func(h *hold) { h.Expired = true }), held(2, 30, 40)}, nil, "exclusion"},
		"a live lease taken away":     {[]hold{with(held(1, 10, 20), func(h *hold) { h.Revoked = ms(21) })}, nil, "revocation"},
		"an evicted holder":           {[]hold{with(held(1, 10, 150), revoked), held(2, 160, 400)}, forced, ""},
		"one beside its successor":    {[]hold{with(held(1, 10, 150), revoked), held(2, 120, 400)}, forced, "exclusion"},
		"an evicted successor":        {[]hold{with(held(2, 50, 150), revoked)}, forced, "revocation"},
		"a request that lingers":      {[]hold{with(held(1, 10, 20), func(h *hold) { h.Lingered = ms(21) })}, nil, "nothing left behind"},
		"a waiter passed":             {[]hold{held(1, 10, 20), with(held(2, 30, 40), func(h *hold) { h.Called, h.Queued = ms(1), ms(2) })}, nil, "order"},
	} {
		got, _, _ := strings.Cut(strings.Join(judge("mutex:0", test.holds, test.losses).violations, ""), ":")
		if got != test.want {
			t.Errorf("%s: blamed %q, want %q", name, got, test.want)
		}
	}
}

func TestASkippedJobNeedsALaterRunOrRemovalOfItsKind(t *testing.T) {
	skipped := fate{job: job{lock: "k", kind: "a", enqueued: 10}}
	for name, test := range map[string]struct {
		other fate
		lost  int
	}{
		"a later run":           {fate{job: job{lock: "k", kind: "a"}, started: 11}, 0},
		"a later removal":       {fate{job: job{lock: "k", kind: "a"}, removed: 11}, 0},
		"an earlier run":        {fate{job: job{lock: "k", kind: "a"}, started: 9}, 1},
		"an earlier removal":    {fate{job: job{lock: "k", kind: "a"}, removed: 9}, 1},
		"a run of another kind": {fate{job: job{lock: "k", kind: "b"}, started: 11}, 1},
	} {
		if got := len(unserved([]fate{skipped, test.other})); got != test.lost {
			t.Errorf("%s: %d jobs count as lost, want %d", name, got, test.lost)
		}
	}
}
