package riverlock

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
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
// So only the jobs of clients with an ordered middleware are taken for dead. Configure shows that in the
// client's id, which River stores with each fetch. A client with any other id signs rows instead. Either
// touches the jobs that it runs unordered, since another process's key function may have given them a place.

const (
	orderedSuffix = "_qlock_ordered"
	// signEvery is how often a client signs a row as it is delivered. That serves its jobs that die before they start.
	signEvery = 10 * time.Second
	// unsignedFor is how long it is remembered that a client has signed no row, since SQLite reads them all to tell.
	unsignedFor = 5 * time.Second
	// touchEvery is less than a rescue takes under any liveness timeout.
	touchEvery = 500 * time.Millisecond
)

// orderedID returns a new id for a client with an ordered middleware. Like River's own, it starts with the host's name.
func orderedID() string {
	host, _ := os.Hostname() // the rest is unique without it
	return fmt.Sprintf("%.60s_%.12s%s", host, rand.Text(), orderedSuffix)
}

func showsOrder(client string) bool { return strings.HasSuffix(client, orderedSuffix) }

// forKind is the signature of a client whose middleware may not get all its kinds of job.
func forKind(client, kind string) string { return client + " " + kind }

// sign writes the signature of the job's client into its row, unless a row has got that within an interval.
func (w working) sign(ctx context.Context, interval time.Duration) {
	s, signature := w.sequencer, w.client.ID()
	if !s.configured.Load() {
		signature = forKind(signature, w.job.Kind)
	}
	if last, _ := s.signed.Get(signature); showsOrder(w.client.ID()) || time.Since(last) < interval {
		return
	}
	if w.write(ctx, "could not record that the client orders jobs", func(ctx context.Context, job *rivertype.JobRow) error {
		return s.write(ctx, s.sql.get(ctx).sign, job.ID, signature)
	}) {
		s.signed.Set(signature, time.Now())
	}
}

// monitored returns doInner for a job that may be rescued. An ordered job's own row is signed, since it may
// run for longer than River keeps the others.
func (w working) monitored(doInner func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		if joblock.IsOrdered(ctx) {
			w.sign(ctx, 0)
		} else {
			defer w.sequencer.keepTouching(w.job)()
		}
		return doInner(ctx)
	}
}

// Running implements [jobdriver.Sequencer].
func (s *sequencer) Running(ctx context.Context) (jobs []jobdriver.OrderedJob, _ error) {
	if wrong, _ := s.setup.doubts(); wrong {
		return nil, errWrongTable
	}
	rows, err := query[[]orderedRow](ctx, s.table, s.sql.get(ctx).running)
	for _, row := range rows {
		orders, err := s.ordersJobs(ctx, row.Client, row.Kind)
		if err != nil {
			return nil, err
		}
		if job := row.job(); orders && job.State == jobdriver.Running {
			jobs = append(jobs, job)
		}
	}
	return jobs, err
}

// finding is the result of a search for a signature.
type finding struct {
	signed bool
	at     time.Time
}

func (s *sequencer) ordersJobs(ctx context.Context, client, kind string) (bool, error) {
	if showsOrder(client) {
		return true, nil
	}
	if last, _ := s.findings.Get(forKind(client, kind)); last.signed || time.Since(last.at) < unsignedFor {
		return last.signed, nil
	}
	n, err := query[int](ctx, s.table, s.sql.get(ctx).signed, client, forKind(client, kind))
	if err == nil {
		s.findings.Set(forKind(client, kind), finding{n > 0, time.Now()})
	}
	return n > 0, err
}

// unorderedJobs are those that run in this process, and to which the key function has given no name.
type unorderedJobs struct {
	mu   sync.Mutex
	jobs map[*rivertype.JobRow]jobdriver.OrderedJob
	stop func() // ends their touches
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
