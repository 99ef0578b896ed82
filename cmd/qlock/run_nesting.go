package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strconv"

	"github.com/queuedlock/qlock/cmd/qlock/internal/exit"
	"github.com/queuedlock/qlock/core"
)

// heldVariable lists the locks of all the runs that a process descends from, as
// a URL query of names and tokens.
const heldVariable = "QLOCK_HELD"

func enclosingRuns() url.Values {
	held, _ := url.ParseQuery(os.Getenv(heldVariable)) // what does not parse is not ours
	return held
}

// environment returns the environment of a command that runs under a lock.
func environment(name string, token int64) []string {
	text, held := strconv.FormatInt(token, 10), enclosingRuns()
	held.Add(name, text)
	return append(os.Environ(), "QLOCK_NAME="+name, "QLOCK_TOKEN="+text, heldVariable+"="+held.Encode())
}

// enclosingHolders returns the holders of the lock name that this process runs
// under. The environment alone does not tell: a lock of that name may be in
// another Redis, or may have been released since.
func enclosingHolders(ctx context.Context, locks *core.Client, name string) (holders []core.Request, _ error) {
	tokens := enclosingRuns()[name]
	if len(tokens) == 0 {
		return nil, nil
	}
	for holder, err := range locks.Holders(ctx, name) {
		if err != nil {
			return nil, err
		}
		if slices.Contains(tokens, strconv.FormatInt(holder.Token, 10)) {
			holders = append(holders, holder)
		}
	}
	return holders, nil
}

// mayWait reports whether a wait could end while the enclosing runs, which wait
// for this one, keep their holds. That takes a limit with room for one more.
// Without any limit all are readers, and only a writer in line keeps a reader
// out: it waits for the enclosing runs in turn.
func (r *runner) mayWait(enclosing []core.Request) bool {
	var limits []int
	if !r.shared {
		limits = append(limits, r.limit)
	}
	for _, holder := range enclosing {
		if holder.Limit > 0 {
			limits = append(limits, holder.Limit)
		}
	}
	return len(enclosing) == 0 || len(limits) > 0 && len(enclosing) < slices.Min(limits)
}

// acquire takes the lock, but never waits for a run that this one descends from.
func (r *runner) acquire(ctx context.Context, locks *core.Client, name string, options []core.Option) (*core.Lease, error) {
	enclosing, err := enclosingHolders(ctx, locks, name)
	if err != nil {
		return nil, err
	}
	if r.mayWait(enclosing) {
		return r.takeTurn(ctx, locks, name, options)
	}
	lease, err := tryAfterQuarantine(ctx, locks, name, options)
	if !errors.Is(err, core.ErrBusy) {
		return lease, err
	}
	code := exit.Usage
	if r.givesUp {
		code = exit.Busy // as at the end of its wait
	}
	return nil, &exit.Error{Code: code, Err: fmt.Errorf("lock %q is held by the qlock run that started this one, so waiting for it would never end", name)}
}
