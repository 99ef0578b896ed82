package main

import (
	"context"
	"errors"

	"github.com/queuedlock/qlock/cmd/qlock/internal/exit"
	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/report"
)

// --wait is about other holders, so a quarantine does not count against it. The first client to
// notice a loss of data starts the quarantine, however long ago the loss was. A nightly job is
// often that client, and would be skipped although it runs nowhere else.

// takeTurn waits for the lock as --wait says, and for any quarantine besides.
func (r *runner) takeTurn(ctx context.Context, locks *core.Client, name string, options []core.Option) (*core.Lease, error) {
	lease, err := tryAfterQuarantine(ctx, locks, name, options)
	if !errors.Is(err, core.ErrBusy) || r.givesUp && r.wait == 0 {
		return lease, err
	}
	lease, err = locks.Acquire(ctx, name, options...)
	if isQuarantine(err) && ctx.Err() == nil { // one began during the wait
		return tryAfterQuarantine(ctx, locks, name, options)
	}
	return lease, err
}

// tryAfterQuarantine asks for the lock once, at a time when the store grants locks. On a
// server that keeps evicting it ends with that refusal.
func tryAfterQuarantine(ctx context.Context, locks *core.Client, name string, options []core.Option) (*core.Lease, error) {
	for {
		lease, err := locks.TryAcquire(ctx, name, options...)
		if !isQuarantine(err) {
			return lease, err
		}
		// The error's RetryAfter would include a pause or a rate, which --wait does cover.
		info, err := locks.Inspect(ctx, name)
		if err != nil {
			return nil, err
		}
		if info.Quarantine > 0 {
			exit.Say("Redis may have lost data: waiting %s until it grants locks again", report.Duration(info.Quarantine))
		}
		if !background.Sleep(ctx, info.Quarantine) {
			return nil, ctx.Err()
		}
	}
}

func isQuarantine(err error) bool {
	busy, ok := errors.AsType[*core.BusyError](err)
	return ok && busy.Quarantined
}
