package riverlock

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/riverqueue/river/rivertype"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/middleware/internal/joblock"
)

// River has no heartbeats. A running job with no request in its lock may have lost its worker, or have one
// that does not order it, as during a deploy. A rescue would then run it twice at once.
//
// So only the jobs of clients with an ordered middleware are taken for dead. Configure shows that in the
// client's id, which River stores with each fetch. A client with any other id signs rows instead.

const (
	orderedSuffix = "_qlock_ordered"
	// signEvery is how often a client signs a row as it is delivered. That serves its jobs that die before they start.
	signEvery = 10 * time.Second
	// unsignedFor is how long it is remembered that a client has signed no row, since SQLite reads them all to tell.
	unsignedFor = 5 * time.Second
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
	if showsOrder(signature) {
		return
	}
	if !s.configured.Load() {
		signature = forKind(signature, w.job.Kind)
	}
	if last, _ := s.signed.Get(signature); time.Since(last) < interval {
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
		job := row.job()
		if job.State != jobdriver.Running {
			continue
		}
		orders, err := s.ordersJobs(ctx, row.Client, row.Kind)
		if err != nil {
			return nil, err
		}
		if orders {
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
