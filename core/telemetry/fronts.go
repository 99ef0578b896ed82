package telemetry

import (
	"iter"
	"sync"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/report"
)

// fronts remembers since when each sequence has had its first job. Nothing stored says that, because a
// job leaves no trace in its sequence once it is finished.
type fronts struct {
	mu    sync.Mutex
	since map[front]time.Time
}

// front is a job that is first in its sequence.
type front struct {
	lock string
	job  jobdriver.Job
}

// timedSequence has the wait of the oldest job behind the first, and how much of that the sequence has stood still.
type timedSequence struct {
	core.Sequence
	oldest, stalled time.Duration
}

// track times the sequences, and forgets the jobs that are no longer first.
func (f *fronts) track(all iter.Seq2[report.Front, error]) iter.Seq2[timedSequence, error] {
	return func(yield func(timedSequence, error) bool) {
		f.mu.Lock()
		defer f.mu.Unlock()
		seen := map[front]time.Time{}
		for s, err := range all {
			timed := timedSequence{Sequence: s.Sequence}
			if !s.Since.IsZero() {
				timed.oldest = max(time.Since(s.Since), 0)
			}
			// A job that waits for the time that its producer gave it is no fault. One that is in line stalls
			// only if the line does, which is measured too.
			isEarly := s.First.State == jobdriver.Scheduled && !s.First.HasFailed && s.First.At.After(time.Now())
			if s.Behind > 0 && !isEarly && !s.InLine {
				key := front{s.First.Lock, jobdriver.Job{Namespace: s.Namespace, Queue: s.First.Queue, ID: s.First.ID}}
				since, known := f.since[key]
				if !known {
					since = s.Time
				}
				seen[key], timed.stalled = since, max(time.Since(since), 0)
			}
			if !yield(timed, err) || err != nil {
				return
			}
		}
		f.since = seen
	}
}
