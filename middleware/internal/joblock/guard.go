// Package joblock holds what the job middlewares share: their settings, the
// path from a job to its lock, and lock names taken from JSON.
package joblock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/logging"
	"github.com/queuedlock/qlock/internal/memo"
)

// Settings is what a middleware's options set. J is its job type.
type Settings[J any] struct {
	Lock          []core.Option
	LockFuncs     []func(context.Context, J) ([]core.Option, error)
	Also          []Also[J]
	Policy        core.Policy
	HaltOnFailure bool
	MaxDelay      time.Duration
	Namespace     string // empty for the middleware's default
	Parking       []core.ParkOption

	err error // from options that were given nonsense
}

// Also is a further lock for each job.
type Also[J any] struct {
	Key  func(context.Context, J) (string, error)
	Lock []core.Option
}

// AddAlso adds a further lock.
func (s *Settings[J]) AddAlso(key func(context.Context, J) (string, error), opts []core.Option) {
	if key == nil {
		s.err = Invalid("the key function given to WithAlso is nil")
	}
	s.Also = append(s.Also, Also[J]{key, slices.Clone(opts)})
}

// AddLockFunc adds a source of per-job lock options.
func (s *Settings[J]) AddLockFunc(fn func(context.Context, J) ([]core.Option, error)) {
	if fn == nil {
		s.err = Invalid("the function given to WithLockFunc is nil")
	}
	s.LockFuncs = append(s.LockFuncs, fn)
}

// SetMaxDelay replaces the default maximum delay.
func (s *Settings[J]) SetMaxDelay(d time.Duration) {
	const longest = 10 * 365 * 24 * time.Hour // as for the durations of package core
	if d <= 0 || d > longest {
		s.err = Invalid("WithMaxDelay(%v): the delay must be positive, and at most %v", d, longest)
	}
	s.MaxDelay = d
}

// SetNamespace replaces the default namespace.
func (s *Settings[J]) SetNamespace(namespace string) {
	if namespace == "" {
		s.err = Invalid("the namespace is empty")
	}
	s.Namespace = namespace
}

// Guard runs jobs under the locks that their keys name.
type Guard[J any] struct {
	name     string // the middleware's, for errors
	locks    *core.Client
	key      func(context.Context, J) (string, error)
	settings Settings[J]
	routes   memo.Map[inQueue, route]
	namings  memo.Map[inQueue, *naming]
	// misconfigured says each thing once.
	misconfigured *zap.Logger
}

// NewGuard checks the arguments that every middleware's constructor takes.
func NewGuard[J any](name string, locks *core.Client, key func(context.Context, J) (string, error), s Settings[J]) (*Guard[J], error) {
	switch {
	case locks == nil:
		return nil, Invalid("the lock client is nil")
	case key == nil:
		return nil, Invalid("the key function is nil")
	case s.HaltOnFailure && !s.Policy.IsOrdered():
		return nil, Invalid("WithHaltOnFailure needs core.PolicyOrdered, core.PolicyLatest or core.PolicyReplace")
	case s.MaxDelay != 0 && !s.Policy.Supersedes():
		return nil, Invalid("WithMaxDelay needs core.PolicyLatest or core.PolicyReplace")
	}
	if s.err != nil {
		return nil, s.err
	}
	opts := slices.Clone(s.Lock)
	for i, also := range s.Also {
		opts = append(opts, core.WithAlso(fmt.Sprint("further lock ", i+1), also.Lock...))
	}
	if err := locks.CheckPolicy(s.Policy, opts...); err != nil {
		return nil, err
	}
	return &Guard[J]{name: name, locks: locks, key: key, settings: s, misconfigured: logging.Misconfigured(locks.Logger(), logging.Once)}, nil
}

// Outcome is how a delivery ended.
type Outcome struct {
	// Started tells whether the handler ran, other than to be cancelled and skipped for a later job.
	Started bool
	// Acknowledged says that it did not, because an earlier delivery has succeeded.
	Acknowledged bool
	// PutBack is set if the job must go back to its queue at no cost.
	PutBack *core.PutBack
	// Place names the job's lock. After a put-back it must be stored with the job.
	Place Place
	// Unplaced is the name of the sequence that the job has failed to join, if any: see [jobdriver.ErrNotJoined].
	Unplaced string
	Err      error
}

// Skipped reports whether the job's policy ended it without its work.
func (o Outcome) Skipped() bool { return !o.Started && !o.Acknowledged && o.Err == nil }

// Deferred reports whether the job is put back to wait for earlier jobs.
func (o Outcome) Deferred() bool {
	return o.PutBack != nil && o.PutBack.Marker == jobdriver.OrderMarker
}

func (o Outcome) failedToJoin() bool {
	if o.PutBack != nil {
		return errors.Is(o.PutBack.Cause, jobdriver.ErrNotJoined)
	}
	return !o.Started && errors.Is(o.Err, jobdriver.ErrNotJoined)
}

// Run calls handler under the job's lock, or unlocked if its keys are empty. left
// is the place that was stored with the job, if any. Run gives it up if the job
// no longer asks for that lock, which would otherwise be kept free for it.
func (g *Guard[J]) Run(ctx context.Context, parker *core.Parker, job J, d jobdriver.Delivery, left Place, handler func(context.Context) error) Outcome {
	depth, ctx := nest(ctx)
	t, err := g.terms(ctx, job)
	if failure := err; err != nil && d.Policy.IsOrdered() && d.Sequence == "" {
		// It fails in its turn, so that it has a place during its retry.
		if name := g.StoredName(ctx, job); name != "" {
			t, err = terms{main: name, names: []string{name}}, nil
			handler = func(context.Context) error { return failure }
		}
	}
	if t.main == "" {
		d = Unordered(d)
	} else if g.settings.Policy.IsOrdered() {
		ctx, err = g.claimOrder(ctx)
	}
	moved := !slices.Contains(t.names, left.Lock)
	if err != nil || moved && left.Depth == depth {
		left.forget(parker, d)
	}
	if err != nil {
		return Outcome{Err: err}
	}

	if len(t.names) > 0 {
		_, nested := core.FromContext(ctx)
		g.noteRoute(d, depth, !nested)
		if nested && d.Policy == core.PolicyReplace && d.Sequence == "" {
			g.misconfigured.Warn("a job that waits for a lock further out replaces no other: " +
				"enqueue it through the middleware with PolicyReplace, or take that lock by WithAlso")
		}
	}
	if !moved && left.Depth == depth && left.isInLine() {
		d.Namespace = left.Namespace
	}

	out := Outcome{Place: Place{Lock: t.main, Depth: depth}}
	var handlerErr error
	start := func(ctx context.Context) error {
		out.Started = true
		handlerErr = handler(ctx)
		return handlerErr
	}
	if len(t.names) == 0 {
		out.Err = start(ctx)
	} else {
		out.Err = parker.Do(ctx, t.main, d, start, t.opts...)
	}
	if handlerErr != nil && out.Err == nil {
		out.Started = false
	}
	if !out.Started && errors.Is(out.Err, jobdriver.ErrSucceeded) {
		out.Acknowledged, out.Err = true, nil
	}
	// One that comes from the handler is that of a middleware further in.
	if putBack, ok := errors.AsType[*core.PutBack](out.Err); ok && !errors.Is(handlerErr, putBack) {
		out.PutBack = putBack
		out.Place = Place{Namespace: putBack.Namespace, Lock: putBack.Lock, Marker: putBack.Marker, Depth: depth}
	} else if moved && left.Depth > depth {
		// Only now is it certain that no middleware further in will take the place.
		left.forget(parker, d)
	}
	if out.failedToJoin() {
		out.Unplaced = t.main
	}
	if g.settings.Policy.IsOrdered() && (out.Deferred() || out.Acknowledged || out.Skipped()) {
		left.forget(parker, d) // it may not have got as far as its place
	}
	return out
}

// Delivery describes a job under the middleware's policy.
func (g *Guard[J]) Delivery(queue, id, jobType string) jobdriver.Delivery {
	s := &g.settings
	return jobdriver.Delivery{
		Job: jobdriver.Job{Queue: queue, ID: id}, Type: jobType,
		Policy: s.Policy, HaltOnFailure: s.HaltOnFailure, MaxDelay: s.MaxDelay,
	}
}

// Unordered returns d for a job that no job system has, as in a unit test, and that
// so has no place in any order.
func Unordered(d jobdriver.Delivery) jobdriver.Delivery {
	if d.Policy.IsOrdered() {
		d.Policy = core.PolicyWait
	}
	return d
}

type orderKey struct{}

// IsOrdered reports whether an ordered middleware has given a name to the job that ctx belongs to.
func IsOrdered(ctx context.Context) bool { return ctx.Value(orderKey{}) != nil }

// claimOrder fails inside another ordered middleware. A job has one place in one
// sequence, which the two would take from each other for ever.
func (g *Guard[J]) claimOrder(ctx context.Context) (context.Context, error) {
	if IsOrdered(ctx) {
		return ctx, fmt.Errorf("%s: %w", g.name, Invalid("a job can pass through only one middleware with an ordered policy"))
	}
	return context.WithValue(ctx, orderKey{}, true), nil
}
