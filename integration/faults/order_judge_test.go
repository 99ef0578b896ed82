package faults

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

// placed returns an instant by which the job had its place, or zero.
func (l life) placed() instant {
	proofs := []happening{jobDeferred, runStarted}
	if !l.Bare {
		proofs = append(proofs, enqueueReturned)
	}
	first, _ := l.when(proofs...)
	return first
}

// busyUntil returns an instant before which the job was not finished for good.
func (l life) busyUntil() instant {
	proofs := []happening{runStarted, runFailed, runFailedOutside, runSnoozed, runGaveUp, runSucceeded}
	if !l.has(runGaveUp, runSucceeded) {
		proofs = append(proofs, jobDeleted, jobCancelled)
	}
	_, last := l.when(proofs...)
	return last
}

// isOwed reports whether the job exists, and has yet to come to an end.
func (l life) isOwed() bool {
	// A kill may end a job on its last attempt once that has got as far as its lock. It may also
	// end one that has no place yet, and so is left to the job system's own rescuer.
	excused := l.has(jobCrashed) && l.OneTry && (l.has(lockGranted) || l.placed() == 0)
	return l.has(enqueueReturned, jobStored, jobDeferred, runStarted) && !excused &&
		!l.has(runSucceeded, runGaveUp, jobDeleted, jobCancelled)
}

// doneAt returns when the job's work was done or given up, or zero if it never was. Under
// PolicyLatest that is at the first success of a run that began after the job's enqueue did.
func (l life) doneAt(sameName []life) (at instant) {
	if !l.Latest && l.isOwed() {
		return 0
	} else if !l.Latest {
		_, at = l.when(enqueueBegan, lockGranted, runGaveUp, runSucceeded, jobDeleted, jobCancelled)
		return at
	}
	began, _ := l.when(enqueueBegan)
	for _, other := range sameName {
		_, started := other.when(runStarted)
		if _, succeeded := other.when(runSucceeded); started > began && succeeded > started && (at == 0 || succeeded < at) {
			at = succeeded
		}
	}
	return at
}

func byName(lives []life) map[string][]life {
	names := map[string][]life{}
	for _, l := range lives {
		names[l.Lock] = append(names[l.Lock], l)
	}
	return names
}

// longestStall returns the longest time for which a name had a job in place, and none of its jobs
// ran, was removed or was rescued. Time with no worker does not count: kills can come one after another, and a
// busy machine takes seconds to start a process.
func longestStall(lives []life, rescues map[string][]instant, unserved []span) (longest time.Duration, when span, name string) {
	for lock, jobs := range byName(lives) {
		moves := slices.Clone(rescues[lock])
		for _, l := range jobs {
			for _, e := range l.events {
				if slices.Contains(progress, e.What) {
					moves = append(moves, e.At)
				}
			}
		}
		slices.Sort(moves)
		for _, l := range jobs {
			since, until := l.placed(), l.doneAt(jobs)
			next, _ := slices.BinarySearch(moves, since)
			for ; since != 0 && next < len(moves) && since < until; since, next = moves[next], next+1 {
				still := span{since, min(moves[next], until)}
				if stall := still.without(unserved); stall > longest {
					longest, when, name = stall, still, lock
				}
			}
		}
	}
	return longest, when, name
}

var progress = []happening{runStarted, runFailed, runFailedOutside, runSnoozed, runGaveUp, runSucceeded, jobDeleted, jobCancelled}

// judgeOrder returns the violations in a finished run, and how many pairs of jobs
// had an order to keep.
func judgeOrder(lives []life) (violations []string, pairs int) {
	type predecessor struct {
		*life
		placed, busyUntil instant
	}
	byLock, names := map[string][]predecessor{}, byName(lives)
	for i, l := range lives {
		_, lastStart := l.when(runStarted)
		switch recorded, _ := l.when(successRecorded); {
		case l.isOwed() && l.doneAt(names[l.Lock]) == 0:
			violations = append(violations, fmt.Sprint("lost: a job's work was never done", l))
		case l.has(jobRolledBack) && lastStart != 0:
			violations = append(violations, fmt.Sprint("rollback: a job ran all the same", l))
		case recorded != 0 && lastStart > recorded:
			violations = append(violations, fmt.Sprint("rerun: a job ran after its success was recorded", l))
		}
		if placed := l.placed(); placed != 0 {
			byLock[l.Lock] = append(byLock[l.Lock], predecessor{&lives[i], placed, l.busyUntil()})
		}
	}
	for _, b := range lives {
		began, _ := b.when(enqueueBegan)
		started, _ := b.when(runStarted)
		for _, a := range byLock[b.Lock] {
			if started == 0 || a.placed >= began {
				continue
			}
			if pairs++; a.busyUntil > started {
				violations = append(violations, fmt.Sprint("order: a job started before an earlier one was finished", b, *a.life))
				break
			}
		}
	}
	return violations, pairs
}

func TestTheJudgeOfOrderBlamesOnlyWhatTheRulesForbid(t *testing.T) {
	type at = map[instant]happening
	lived := func(j orderedJob, events at) life {
		l := life{orderedJob: j}
		for when, what := range events {
			l.events = append(l.events, orderEvent{What: what, At: when})
		}
		return l
	}
	later := lived(orderedJob{}, at{10: enqueueBegan, 11: enqueueReturned, 20: runStarted, 21: runSucceeded})
	for name, test := range map[string]struct {
		job    orderedJob
		events at
		want   string
	}{
		"in turn":               {events: at{2: enqueueReturned, 15: runStarted, 16: runSucceeded}},
		"passed":                {events: at{2: enqueueReturned, 25: runStarted, 26: runSucceeded}, want: "order"},
		"overlapped":            {events: at{2: enqueueReturned, 15: runStarted, 26: runSucceeded}, want: "order"},
		"enqueued concurrently": {events: at{12: enqueueReturned, 25: runStarted, 26: runSucceeded}},
		"on another lock":       {job: orderedJob{Lock: "other"}, events: at{2: enqueueReturned, 25: runStarted, 26: runSucceeded}},
		"bare":                  {job: orderedJob{Bare: true}, events: at{2: enqueueReturned, 25: runStarted, 26: runSucceeded}},
		"bare and delivered":    {job: orderedJob{Bare: true}, events: at{3: jobDeferred, 25: runStarted, 26: runSucceeded}, want: "order"},
		"deleted in time":       {events: at{2: enqueueReturned, 15: jobDeleted}},
		"deleted afterwards":    {events: at{2: enqueueReturned, 25: jobDeleted}, want: "order"},
		"never retried":         {events: at{2: enqueueReturned, 15: runStarted, 16: runFailed}, want: "lost"},
		"rerun in time":         {events: at{3: runStarted, 4: runSucceeded, 5: runStarted, 6: runSucceeded, 7: successRecorded}},
		"rerun too late":        {events: at{3: runStarted, 4: runSucceeded, 5: successRecorded, 6: runStarted}, want: "rerun"},
		"failed outside":        {events: at{3: runStarted, 4: runFailedOutside, 5: jobAcknowledged}, want: "lost"},
		"skipped for a run":     {job: orderedJob{Latest: true}, events: at{1: enqueueBegan, 2: enqueueReturned, 3: jobSkipped}},
		"skipped for nothing":   {job: orderedJob{Latest: true}, events: at{22: enqueueBegan, 23: enqueueReturned, 24: jobSkipped}, want: "lost"},
		"killed at work":        {job: orderedJob{OneTry: true}, events: at{0: jobCrashed, 2: enqueueReturned, 3: lockGranted}},
		"killed having waited":  {job: orderedJob{OneTry: true}, events: at{0: jobCrashed, 2: enqueueReturned}, want: "lost"},
		"rolled back and run":   {events: at{2: jobRolledBack, 3: runStarted, 4: runSucceeded}, want: "rollback"},
	} {
		violations, _ := judgeOrder([]life{lived(test.job, test.events), later})
		if got, _, _ := strings.Cut(strings.Join(violations, ""), ":"); got != test.want {
			t.Errorf("%s: blamed %q, want %q", name, got, test.want)
		}
	}
	killed := lived(orderedJob{}, at{1: enqueueReturned, 2: runStarted, 18: runStarted, 19: runSucceeded})
	for want, test := range map[time.Duration]struct {
		rescues  []instant
		unserved []span
	}{16: {}, 10: {rescues: []instant{12}}, 11: {unserved: []span{{0, 4}, {6, 9}, {30, 40}}}} {
		if got, _, _ := longestStall([]life{killed, later}, map[string][]instant{"": test.rescues}, test.unserved); got != want {
			t.Errorf("with %+v the longest stall is %d, want %d", test, got, want)
		}
	}
}
