package riverlock

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/riverqueue/river"

	"github.com/queuedlock/qlock/core"
)

// passSteps goes through the resumable steps that a skipped job's earlier attempt
// recorded, and does nothing in them. River fails a job that succeeds without
// reaching those.
func passSteps(ctx context.Context, n notes) {
	// A worker's own middleware runs outside River's check, which then never
	// happens. The calls below panic there, and River has no way to ask first.
	defer func() { _ = recover() }()

	if n.Step != "" {
		river.ResumableStep(ctx, n.Step, nil, func(context.Context) error { return nil })
		return
	}
	for step := range n.Cursors {
		river.ResumableStepCursor(ctx, step, nil, func(context.Context, json.RawMessage) error { return nil })
	}
}

// A step's error is kept from all middleware, and fails the job unless the middleware returns another. So a job
// that is superseded in a step cannot be skipped at once. It is snoozed, and skipped after that.

// noticeSupersededStep returns doInner, but sets superseded and returns nil if a step has so failed.
func noticeSupersededStep(superseded *bool, doInner func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		err := doInner(ctx)
		if *superseded = errors.Is(context.Cause(ctx), core.ErrSuperseded) && hasFailedStep(ctx); *superseded {
			return nil
		}
		return err
	}
}

// hasFailedStep goes by whether River would run a further step. That step panics, so that it is not recorded.
func hasFailedStep(ctx context.Context) (failed bool) {
	defer func() { failed = recover() == nil }()
	river.ResumableStep(ctx, fieldPrefix+"probe", nil, func(context.Context) error { panic("not failed") })
	return true
}
