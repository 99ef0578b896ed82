package jobs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

var errFailed = errors.New("failed on purpose")

// orderedRig is a rig whose producer and servers share an ordered policy.
type orderedRig struct {
	*rig
	server   fleet.Server
	produce  fleet.Producer
	failing  sync.Map // the names of the jobs that fail
	liveness time.Duration

	mu     sync.Mutex
	events []core.Event
}

func eachOrdered(t *testing.T, backends []fleet.Backend, s fleet.Server, scenario func(*orderedRig)) {
	each(t, backends, func(r *rig) { scenario(newOrderedRig(r, s)) })
}

func newOrderedRig(r *rig, s fleet.Server) *orderedRig {
	o := &orderedRig{rig: r, server: s, liveness: defaultLiveness}
	if s.Policy == core.PolicyWait {
		o.server.Policy = core.PolicyOrdered
	}
	if s.RetryDelay == 0 {
		o.server.RetryDelay = time.Hour
	}
	o.server.Handle = func(ctx context.Context, job fleet.Job) error {
		if _, fails := o.failing.Load(job.Name); fails {
			return errFailed
		}
		return fleet.Work(ctx, job)
	}
	var err error
	o.produce, err = r.system.Ordered(r.Context(), o.withLocks())
	expect.OK(r, err)
	return o
}

func (o *orderedRig) withLocks() fleet.Server {
	s := o.server
	s.Locks = o.locks(core.WithLivenessTimeout(o.liveness), core.WithObserver(core.ObserverFunc(func(_ context.Context, e core.Event) {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.events = append(o.events, e)
	})))
	return s
}

func (o *orderedRig) start() (stop func()) { return o.serve(o.withLocks()) }

// add enqueues jobs one by one, through the middleware.
func (o *orderedRig) add(jobs ...fleet.Job) {
	o.Helper()
	for _, job := range jobs {
		expect.OK(o, o.produce(o.Context(), job))
	}
}

// count returns how many events of a kind the jobs of the name "k" have had.
func (o *orderedRig) count(kind core.EventKind) (n int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, e := range o.events {
		if e.Kind == kind && e.Name == "k" && e.Job.ID != "" {
			n++
		}
	}
	return n
}

func (o *orderedRig) awaitEvent(kind core.EventKind) {
	o.Helper()
	testserver.Eventually(o, fmt.Sprint("the event ", kind), func() bool { return o.count(kind) > 0 })
}

// awaitSequence waits until operators see the name's first job in a state, with so
// many behind it.
func (o *orderedRig) awaitSequence(state jobdriver.State, behind int) (seen core.Sequence) {
	const name = "k"
	o.Helper()
	o.awaitSequences(fmt.Sprint(name, " to wait for a job that is ", state), func(all []core.Sequence) bool {
		i := slices.IndexFunc(all, func(s core.Sequence) bool { return s.First.Lock == name })
		if i >= 0 {
			seen = all[i]
		}
		return seen.First.State == state && seen.Behind == behind
	})
	return seen
}

func (o *orderedRig) awaitSequences(what string, done func([]core.Sequence) bool) {
	o.Helper()
	locks := o.locks()
	testserver.Eventually(o, what, func() bool {
		time.Sleep(pollGap)
		var all []core.Sequence
		for s, err := range locks.Sequences(o.Context(), "") {
			expect.OK(o, err)
			all = append(all, s)
		}
		return done(all)
	})
}

func (o *orderedRig) started(want string) {
	o.Helper()
	if got := strings.Join(o.Started(), " "); got != want {
		o.Errorf("jobs started as %q, want %q", got, want)
	}
}

// named returns jobs on the key "k".
func named(names ...string) (jobs []fleet.Job) {
	for _, name := range names {
		jobs = append(jobs, fleet.Job{Name: name, Key: "k", Retries: 2})
	}
	return jobs
}
