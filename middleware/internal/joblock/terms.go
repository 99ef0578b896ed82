package joblock

import (
	"context"
	"fmt"
	"slices"

	"github.com/queuedlock/qlock/core"
)

// terms are the locks that a job needs, as the arguments of [core.Parker.Do].
type terms struct {
	names   []string // the main one first
	opts    []core.Option
	hasMain bool // the main key gave a name
}

// name is empty for a job that needs no lock.
func (t terms) name() string {
	if len(t.names) == 0 {
		return ""
	}
	return t.names[0]
}

// Name returns the name of the job's main lock, or "" if it has none.
func (g *Guard[J]) Name(ctx context.Context, job J) (string, error) { return g.nameBy(ctx, g.key, job) }

func (g *Guard[J]) nameBy(ctx context.Context, key func(context.Context, J) (string, error), job J) (string, error) {
	name, err := key(ctx, job)
	if err == nil && len(name) > core.MaxNameLen {
		err = Invalid("the lock's name has %d bytes, and at most %d are allowed", len(name), core.MaxNameLen)
	}
	if err != nil {
		return "", fmt.Errorf("%s: lock key: %w", g.name, err)
	}
	return name, nil
}

func (g *Guard[J]) terms(ctx context.Context, job J) (t terms, _ error) {
	name, err := g.Name(ctx, job)
	if name != "" {
		t = terms{names: []string{name}, hasMain: true}
		t.opts, err = g.lockOptions(ctx, job)
	}
	if err != nil {
		return terms{}, err
	}
	for _, also := range g.settings.Also {
		switch name, err := g.nameBy(ctx, also.Key, job); {
		case err != nil:
			return terms{}, err
		case name == "":
		case len(t.names) == 0:
			t.names, t.opts = []string{name}, also.Lock
		default: // a copy, since jobs share the settings' options
			t.names, t.opts = append(t.names, name), append(slices.Clip(t.opts), core.WithAlso(name, also.Lock...))
		}
	}
	return t, nil
}

func (g *Guard[J]) lockOptions(ctx context.Context, job J) ([]core.Option, error) {
	opts := g.settings.Lock
	for _, fn := range g.settings.LockFuncs {
		more, err := fn(ctx, job)
		if err != nil {
			return nil, fmt.Errorf("%s: lock options: %w", g.name, err)
		}
		opts = slices.Concat(opts, more) // a copy: jobs share settings.Lock
	}
	if len(g.settings.LockFuncs) > 0 {
		if err := core.Validate(opts...); err != nil {
			return nil, fmt.Errorf("%s: lock options: %w", g.name, err)
		}
	}
	return opts, nil
}
