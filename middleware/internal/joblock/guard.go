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
	Err     error
}

// Run calls handler under the job's lock, or unlocked if its key is empty.
func (g *Guard[J]) Run(ctx context.Context, parker *core.Parker, job J, d core.Delivery, handler func(context.Context) error) Outcome {
	name, err := g.key(ctx, job)
	if err != nil {
		return Outcome{Err: fmt.Errorf("%s: lock key: %w", g.name, err)}
	}
	if name == "" {
		return Outcome{Started: true, Err: handler(ctx)}
	}
	opts, err := g.lockOptions(ctx, job)
	if err != nil {
		return Outcome{Err: fmt.Errorf("%s: lock options: %w", g.name, err)}
	}

	var out Outcome
	d.Policy = g.settings.Policy
	out.Err = parker.Do(ctx, name, d, func(ctx context.Context) error {
		out.Started = true
		return handler(ctx)
	}, opts...)
	if !out.Started {
		out.PutBack, _ = errors.AsType[*core.PutBack](out.Err)
	}
	return out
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
