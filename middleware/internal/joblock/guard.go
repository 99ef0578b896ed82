// Package joblock holds what the job middlewares share: their settings, the
// path from a job to its lock, and lock names taken from JSON.
package joblock

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/queuedlock/qlock/core"
)

// Settings is what a middleware's options set. J is its job type.
type Settings[J any] struct {
	Lock      []core.Option
	LockFuncs []func(context.Context, J) ([]core.Option, error)
	Policy    core.Policy
	Namespace string // empty for the middleware's default
	Parking   []core.ParkOption

	err error // from options that were given nonsense
}

// AddLockFunc adds a source of per-job lock options.
func (s *Settings[J]) AddLockFunc(fn func(context.Context, J) ([]core.Option, error)) {
	if fn == nil {
		s.err = Invalid("the function given to WithLockFunc is nil")
	}
	s.LockFuncs = append(s.LockFuncs, fn)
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
	key      func(context.Context, J) (string, error)
	settings Settings[J]
}

// NewGuard checks the arguments that every middleware's constructor takes.
func NewGuard[J any](name string, locks *core.Client, key func(context.Context, J) (string, error), s Settings[J]) (*Guard[J], error) {
	switch {
	case locks == nil:
		return nil, Invalid("the lock client is nil")
	case key == nil:
		return nil, Invalid("the key function is nil")
	case !slices.Contains([]core.Policy{core.PolicyWait, core.PolicySkip, core.PolicyCoalesce}, s.Policy):
		return nil, Invalid("unknown policy %d", s.Policy)
	}
	if err := errors.Join(s.err, core.Validate(s.Lock...)); err != nil {
		return nil, err
	}
	return &Guard[J]{name: name, key: key, settings: s}, nil
}

// Outcome is how a delivery ended.
type Outcome struct {
	// Started tells whether the handler ran, and so whose error Err is.
	Started bool
	// PutBack is set if the job must go back to its queue at no cost.
	PutBack *core.PutBack
	// Place names the job's lock. After a put-back it must be stored with the job.
	Place Place
	Err   error
}

// Skipped reports whether the job's policy ended it unrun.
func (o Outcome) Skipped() bool { return !o.Started && o.Err == nil }

// Run calls handler under the job's lock, or unlocked if its key is empty. left
// is the place that was stored with the job, if any. Run gives it up if the job
// no longer asks for that lock, which would otherwise be kept free for it.
func (g *Guard[J]) Run(ctx context.Context, parker *core.Parker, job J, d core.Delivery, left Place, handler func(context.Context) error) Outcome {
	depth, ctx := nest(ctx)
	name, opts, err := g.terms(ctx, job)
	moved := left.Lock != name
	if err != nil || moved && left.Depth == depth {
		left.forget(parker, d)
	}
	if err != nil {
		return Outcome{Err: err}
	}

	out := Outcome{Place: Place{Lock: name, Depth: depth}}
	start := func(ctx context.Context) error {
		out.Started = true
		return handler(ctx)
	}
	if name == "" {
		out.Err = start(ctx)
	} else {
		d.Policy = g.settings.Policy
		out.Err = parker.Do(ctx, name, d, start, opts...)
	}
	if putBack, ok := errors.AsType[*core.PutBack](out.Err); ok && !out.Started {
		out.PutBack, out.Place.Marker = putBack, putBack.Marker
	} else if moved && left.Depth > depth {
		// Only now is it certain that no middleware further in will take the place.
		left.forget(parker, d)
	}
	return out
}

// terms returns the job's lock name and options, or no name if it needs no lock.
func (g *Guard[J]) terms(ctx context.Context, job J) (string, []core.Option, error) {
	name, err := g.key(ctx, job)
	if err != nil {
		return "", nil, fmt.Errorf("%s: lock key: %w", g.name, err)
	}
	if name == "" {
		return "", nil, nil
	}
	opts, err := g.lockOptions(ctx, job)
	if err == nil && len(g.settings.LockFuncs) > 0 {
		err = core.Validate(opts...)
	}
	if err != nil {
		return "", nil, fmt.Errorf("%s: lock options: %w", g.name, err)
	}
	return name, opts, nil
}

func (g *Guard[J]) lockOptions(ctx context.Context, job J) ([]core.Option, error) {
	opts := g.settings.Lock
	for _, fn := range g.settings.LockFuncs {
		more, err := fn(ctx, job)
		if err != nil {
			return nil, err
		}
		opts = slices.Concat(opts, more) // a copy: jobs share settings.Lock
	}
	return opts, nil
}
