package faults

import (
	"fmt"
	"strings"
	"testing"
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
	proofs := []happening{runStarted, runFailed, runSnoozed, runGaveUp, runSucceeded}
	if !l.has(runGaveUp, runSucceeded) {
		proofs = append(proofs, jobDeleted, jobCancelled)
	}
	_, last := l.when(proofs...)
	return last
}

// isOwed reports whether the job exists, and has yet to come to an end.
func (l life) isOwed() bool {
	return l.has(enqueueReturned, jobStored, jobDeferred, runStarted) &&
		!l.has(runSucceeded, runGaveUp, jobDeleted, jobCancelled, jobCrashed)
}

// judgeOrder returns the violations in a finished run, and how many pairs of jobs
// had an order to keep.
func judgeOrder(lives []life) (violations []string, pairs int) {
	type predecessor struct {
		*life
		placed, busyUntil instant
	}
	byLock := map[string][]predecessor{}
	for i, l := range lives {
		_, lastStart := l.when(runStarted)
		switch recorded, _ := l.when(successRecorded); {
		case l.isOwed():
			violations = append(violations, fmt.Sprint("lost: a job never came to an end", l))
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
		"rolled back and run":   {events: at{2: jobRolledBack, 3: runStarted, 4: runSucceeded}, want: "rollback"},
	} {
		violations, _ := judgeOrder([]life{lived(test.job, test.events), later})
		if got, _, _ := strings.Cut(strings.Join(violations, ""), ":"); got != test.want {
			t.Errorf("%s: blamed %q, want %q", name, got, test.want)
		}
	}
}
