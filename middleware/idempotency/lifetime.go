package idempotency

import (
	"context"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/lockopt"
)

// handlerContext returns the context for the handler of a request that has lease. A client that
// hangs up does not end it. The end of lease does, and so does that of any lease further out,
// since its next holder is about to start.
func handlerContext(request context.Context, lease *core.Lease) (_ context.Context, stop func()) {
	values := lease.Context()
	if _, nested := core.FromContext(request); nested {
		values = request // the handler needs that lease's token, and not the guard's
	}
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(values))
	var stops []func() bool
	for held := true; held; lease, held = lease.Context().Value(lockopt.OuterLease{}).(*core.Lease) {
		leased := lease.Context()
		if leased.Err() != nil {
			cancel(context.Cause(leased))
		}
		stops = append(stops, context.AfterFunc(leased, func() { cancel(context.Cause(leased)) }))
	}
	return ctx, func() {
		for _, stop := range stops {
			stop()
		}
		cancel(nil)
	}
}
