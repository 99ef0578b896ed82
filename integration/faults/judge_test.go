package faults

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
)

const (
	// drift is how much sooner than Redis a holder must give up a lease that it
	// cannot renew. One machine has one clock, so this stands in for a fast server.
	drift = liveness / 25
	// notice is the least time from a holder's seeing its lease alive to the end
	// of that lease in Redis.
	notice = 15 * time.Millisecond
	// Porcupine's memory grows with the square of a history, so it gets windows
	// that overlap. Any part of a correct history is correct too.
	window, stride = 256, 192
)

// step is a grant or, with a negative weight, the end of a hold.
type step struct {
	weight int
	token  int64
}

type lockState struct {
	held  int
	token int64
}

// lockModel grants what fits within capacity, with ever greater tokens.
func lockModel(capacity int) porcupine.Model {
	return porcupine.Model{
		Init: func() any { return lockState{} },
		Step: func(state, input, _ any) (bool, any) {
			s, in := state.(lockState), input.(step)
			s.held += in.weight
			if in.weight < 0 {
				return true, s
			}
			return s.held <= capacity && in.token > s.token, lockState{s.held, in.token}
		},
	}
}

// verdict is the judgement of one lock's history.
type verdict struct {
	violations []string
	// unseen holds fell within a pause, and excused ones met a loss that may cause overlaps.
	unseen, excused int
}

func (v *verdict) blame(format string, args ...any) {
	v.violations = append(v.violations, fmt.Sprintf(format, args...))
}

// revokedEarly reports whether Redis dropped h before it can have expired.
func (h hold) revokedEarly() bool {
	return h.Revoked != 0 && (h.Revoked < h.Called.add(liveness) || h.Revoked < h.Last.add(notice))
}

func judge(lock string, holds []hold, losses []loss) (v verdict) {
	var proven []hold
	for _, h := range holds {
		i := slices.IndexFunc(losses, func(l loss) bool { return l.covers(h) })
		if h.Lingered != 0 && i < 0 {
			v.blame("nothing left behind: a released request is still in %s: %v", lock, h)
		}
		if h.revokedEarly() && i < 0 {
			v.blame("revocation: Redis dropped a live lease on %s: %v", lock, h)
		}
		if h.First == 0 {
			v.unseen++
			continue
		}
		if i >= 0 {
			h.Queued = 0
		}
		switch i = slices.IndexFunc(losses, func(l loss) bool { return l.mayOverlap && l.covers(h) }); {
		case i >= 0:
			v.excused++
			if h.Last = min(h.Last, losses[i].from); h.Last < h.First {
				continue
			}
		case h.Expired:
			h.Last = h.Last.add(drift)
		}
		proven = append(proven, h)
	}
	slices.SortFunc(proven, func(a, b hold) int { return cmp.Compare(a.Token, b.Token) })
	v.checkExclusion(lock, proven)
	v.checkOrder(lock, proven)
	return v
}

func (v *verdict) checkExclusion(lock string, holds []hold) {
	for start := 0; start < len(holds); start += stride {
		part := holds[start:min(start+window, len(holds))]
		if linearizable(lock, part) {
			continue
		}
		// Show the few holds that matter.
		for len(part) > 2 && !linearizable(lock, part[:len(part)-1]) {
			part = part[:len(part)-1]
		}
		for len(part) > 2 && !linearizable(lock, part[1:]) {
			part = part[1:]
		}
		v.blame("exclusion: no lock could have granted these holds on %s:\n%v\n(%d more)\n%v", lock, part[0], len(part)-2, part[len(part)-1])
	}
}

func linearizable(lock string, holds []hold) bool {
	var history []porcupine.Operation
	for _, h := range holds {
		history = append(history,
			porcupine.Operation{Input: step{h.Weight, h.Token}, Call: int64(h.Called), Return: int64(h.First)},
			porcupine.Operation{Input: step{weight: -h.Weight}, Call: int64(h.Last) + 1, Return: int64(h.Last) + 1})
	}
	return porcupine.CheckOperations(lockModel(capacity(lock)), history)
}

// checkOrder takes holds in the order of their grants. None may have been asked
// for after a later one was in line.
func (v *verdict) checkOrder(lock string, holds []hold) {
	var latest hold
	for _, h := range holds {
		if h.Queued != 0 && h.Queued < latest.Called {
			v.blame("order: on %s, %v\npassed %v, in line since %v", lock, latest, h, h.Queued)
		}
		if h.Called > latest.Called {
			latest = h
		}
	}
}

// usualGap returns the median time between one holder and the next, until a
// given instant. It reports false if there were too few to tell.
func usualGap(holds []hold, until instant) (time.Duration, bool) {
	holds = slices.DeleteFunc(slices.Clone(holds), func(h hold) bool { return h.Ended > until })
	slices.SortFunc(holds, func(a, b hold) int { return cmp.Compare(a.Token, b.Token) })
	var gaps []time.Duration
	for i := 1; i < len(holds); i++ {
		gaps = append(gaps, holds[i].Ended.sub(holds[i-1].Ended))
	}
	if len(gaps) < 3 {
		return 0, false
	}
	return median(gaps), true
}

func median[T cmp.Ordered](values []T) T { return slices.Sorted(slices.Values(values))[len(values)/2] }
