package joblock

import (
	"context"
	"fmt"
	"slices"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/middleware/internal/spelling"
)

// terms are the locks that a job needs, as the arguments of [core.Parker.Do].
type terms struct {
	main  string // empty if the main key gave no name
	opts  []core.Option
	names []string // of all its locks, if it needs any
}

// Name returns the name of the job's main lock, or "" if it has none.
func (g *Guard[J]) Name(ctx context.Context, job J) (string, error) {
	name, err := g.key(ctx, job)
	if err := g.checkName(name, err); err != nil {
		return "", err
	}
	return name, nil
}

// StoredName is Name for a job that is not being delivered, and may be another middleware's. It
// returns "" if the key function fails or panics.
func (g *Guard[J]) StoredName(ctx context.Context, job J) string {
	name, _ := g.storedName(ctx, job)
	return name
}

func (g *Guard[J]) storedName(ctx context.Context, job J) (_ string, err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("%s: lock key: panic: %v", g.name, value)
		}
	}()
	return g.Name(ctx, job)
}

// checkName returns the error of a key that has given name and err.
func (g *Guard[J]) checkName(name string, err error) error {
	if err == nil && len(name) > core.MaxNameLen {
		err = Invalid("the lock's name has %d bytes, and at most %d are allowed", len(name), core.MaxNameLen)
	}
	if err != nil {
		return fmt.Errorf("%s: lock key: %w", g.name, err)
	}
	return nil
}

// lockBy returns the name that key gives, and opts with that name's other spellings.
func (g *Guard[J]) lockBy(
	ctx context.Context, key func(context.Context, J) (string, error), job J, opts []core.Option,
) (string, []core.Option, error) {
	usual := spelling.Usual
	if g.settings.Policy.Skips() {
		// "007" and "7" may be different work. Waiting for each other does no harm, but skipping does.
		usual = spelling.UsualUUID
	}
	name, aliases, err := spelling.Names(ctx, usual, func(ctx context.Context) (string, error) { return key(ctx, job) })
	if len(aliases) > 0 {
		opts = append(slices.Clip(opts), core.WithAliases(aliases...))
	}
	return name, opts, g.checkName(name, err)
}

func (g *Guard[J]) terms(ctx context.Context, job J) (terms, error) {
	main, opts, err := g.lockBy(ctx, g.key, job, g.settings.Lock)
	if err == nil && main != "" {
		opts, err = g.addComputed(ctx, job, opts)
	}
	if err != nil {
		return terms{}, err
	}
	further, err := g.further(ctx, job)
	if err != nil || main == "" && len(further) == 0 {
		return terms{}, err
	}
	t := terms{main: main, opts: append(further, opts...)}
	if t.names, err = g.locks.Resolve(main, t.opts...); err != nil {
		return terms{}, fmt.Errorf("%s: lock options: %w", g.name, err)
	}
	return t, nil
}

// further returns an option for each of the job's further locks.
func (g *Guard[J]) further(ctx context.Context, job J) (further []core.Option, _ error) {
	for _, also := range g.settings.Also {
		name, opts, err := g.lockBy(ctx, also.Key, job, also.Lock)
		if err != nil {
			return nil, err
		}
		if name != "" {
			further = append(further, core.WithAlso(name, opts...))
		}
	}
	return further, nil
}

// addComputed returns opts followed by those of the settings' functions.
func (g *Guard[J]) addComputed(ctx context.Context, job J, opts []core.Option) ([]core.Option, error) {
	for _, fn := range g.settings.LockFuncs {
		more, err := fn(ctx, job)
		if err != nil {
			return nil, fmt.Errorf("%s: lock options: %w", g.name, err)
		}
		opts = slices.Concat(opts, more) // a copy: jobs share settings.Lock
	}
	return opts, nil
}
