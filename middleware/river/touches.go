package riverlock

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/riverqueue/river/rivertype"

	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/slicex"
)

// touchEvery is less than a rescue takes under any liveness timeout.
const touchEvery = 500 * time.Millisecond

// unorderedJobs are those that run in this process, and to which the key function has given no name. Another
// process's key function may have given them a place, so they are touched, or they would be taken for dead.
type unorderedJobs struct {
	mu   sync.Mutex
	rows map[*rivertype.JobRow]bool // not ids, since two runs of a job may overlap
	stop func()                     // ends their touches
}

// keepTouching has one statement serve all the jobs, since few ever get a place. It outlasts the locks' Close, as a job may.
func (s *sequencer) keepTouching(job *rivertype.JobRow) (stop func()) {
	u := &s.unordered
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(u.rows) == 0 {
		ctx, cancel := context.WithCancel(context.Background())
		u.rows, u.stop = map[*rivertype.JobRow]bool{}, cancel
		go func() {
			for background.Sleep(ctx, touchEvery) {
				_ = attempt(context.WithoutCancel(ctx), s.touchUnordered) // a cancelled query would cost its connection
			}
		}()
	}
	u.rows[job] = true
	return func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		if delete(u.rows, job); len(u.rows) == 0 {
			u.stop()
		}
	}
}

func (s *sequencer) touchUnordered(ctx context.Context) error {
	s.unordered.mu.Lock()
	ids := slicex.Map(slices.Collect(maps.Keys(s.unordered.rows)), func(job *rivertype.JobRow) int64 { return job.ID })
	s.unordered.mu.Unlock()
	return s.write(ctx, s.sql.get(ctx).touch, idList(ids))
}
