package riverlock

import (
	"context"
	"encoding/json"

	"github.com/riverqueue/river"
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
