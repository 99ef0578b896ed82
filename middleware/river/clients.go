package riverlock

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/riverqueue/river/rivertype"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/middleware/internal/joblock"
)

// River has no heartbeats. A running job with no request in its lock may have lost its worker, or have one
// that does not order it, as during a deploy. A rescue would then run it twice at once.
//
// So a client with an ordered middleware signs a row now and then, and only such clients' jobs are taken for
// dead. The rows outlast both the process and the locks' store. Such a client in turn touches the jobs that it
// runs unordered, since another process's key function may have given them a place.

const (
	// signEvery keeps a client's name in the table although River deletes finished jobs.
	signEvery = 10 * time.Second
	// touchEvery is less than a rescue takes under any liveness timeout.
	touchEvery = 500 * time.Millisecond
)

// forKind is the name under which a client signs if the middleware may not get all its kinds of job.
func forKind(client, kind string) string { return client + " " + kind }

// sign writes the name of the job's client into its row, unless a recent job has that.
func (w working) sign(ctx context.Context) {
	s, name := w.sequencer, w.client.ID()
	if !s.configured.Load() {
		name = forKind(name, w.job.Kind)
	}
	if last, _ := s.signed.Get(name); time.Since(last) < signEvery {
		return
	}
	if w.write(ctx, "could not record that the client orders jobs", func(ctx context.Context, job *rivertype.JobRow) error {
		return s.write(ctx, s.sql.get(ctx).sign, job.ID, name)
	}) {
		s.signed.Set(name, time.Now())
	}
}

// Running implements [jobdriver.Sequencer].
func (s *sequencer) Running(ctx context.Context) (jobs []jobdriver.OrderedJob, _ error) {
	if wrong, _ := s.setup.doubts(); wrong {
		return nil, errWrongTable
	}
	rows, err := query[[]orderedRow](ctx, s.table, s.sql.get(ctx).running)
	absent := map[string]bool{}
	hasSigned := func(name string) bool {
		if _, known := s.known.Get(name); known || absent[name] || err != nil {
			return known
		}
		var n int
		if n, err = query[int](ctx, s.table, s.sql.get(ctx).signed, name); n > 0 {
			s.known.Set(name, true)
		}
		absent[name] = n == 0
		return n > 0
	}
	for _, row := range rows {
		if job := row.job(); job.State == jobdriver.Running {
			job.Unmonitored = !hasSigned(row.Client) && !hasSigned(forKind(row.Client, row.Kind))
			jobs = append(jobs, job)
		}
	}
	return jobs, err
}

// unorderedJobs are those that run in this process, and to which the key function has given no name.
type unorderedJobs struct {
	mu   sync.Mutex
	jobs map[*rivertype.JobRow]jobdriver.OrderedJob
	stop func() // ends their touches
}

// touchingUnordered returns doInner, but with the job touched while it runs unordered.
func (s *sequencer) touchingUnordered(job *rivertype.JobRow, doInner func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		if !joblock.IsOrdered(ctx) {
			defer s.keepTouching(job)()
		}
		return doInner(ctx)
	}
}

// keepTouching has one statement serve all the jobs, since few ever get a place. It outlasts the locks' Close, as a job may.
func (s *sequencer) keepTouching(job *rivertype.JobRow) (stop func()) {
	u := &s.unordered
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(u.jobs) == 0 {
		ctx, cancel := context.WithCancel(context.Background())
		u.jobs, u.stop = map[*rivertype.JobRow]jobdriver.OrderedJob{}, cancel
		go func() {
			for background.Sleep(ctx, touchEvery) {
				_ = attempt(context.WithoutCancel(ctx), s.touchUnordered) // a cancelled query would cost its connection
			}
		}()
	}
	u.jobs[job] = jobdriver.OrderedJob{ID: strconv.FormatInt(job.ID, 10)}
	return func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		if delete(u.jobs, job); len(u.jobs) == 0 {
			u.stop()
		}
	}
}

func (s *sequencer) touchUnordered(ctx context.Context) error {
	s.unordered.mu.Lock()
	ids := idsOf(slices.Collect(maps.Values(s.unordered.jobs)))
	s.unordered.mu.Unlock()
	return s.write(ctx, s.sql.get(ctx).touch, ids)
}
