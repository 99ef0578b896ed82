package idempotency

import (
	"cmp"
	"context"
	"errors"
	"iter"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/lockopt"
)

// handlerContext returns the context for the handler of a request that has lease, or none. A client that
// hangs up does not end it. The end of lease does, and so does that of any lease further out,
// since its next holder is about to start.
func handlerContext(request context.Context, lease *core.Lease) (_ context.Context, stop func()) {
	values := request // the handler needs an outer lease's token, and not the guard's
	outer, nested := core.FromContext(request)
	if !nested && lease != nil {
		values = lease.Context()
	}
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(values))
	var stops []func() bool
	for leased := range outwards(cmp.Or(lease, outer)) {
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

// outwards yields the contexts of a lease, which may be nil, and of those further out.
func outwards(lease *core.Lease) iter.Seq[context.Context] {
	return func(yield func(context.Context) bool) {
		for lease != nil && yield(lease.Context()) {
			lease, _ = lease.Context().Value(lockopt.OuterLease{}).(*core.Lease)
		}
	}
}

// hasEnded reports whether a lease that ctx carries has expired or was lost. The leases themselves
// are asked, since a context made from one ends a moment after it.
func hasEnded(ctx context.Context) bool {
	lease, _ := core.FromContext(ctx)
	for leased := range outwards(lease) {
		if cause := context.Cause(leased); errors.Is(cause, core.ErrExpired) || errors.Is(cause, core.ErrLost) || errors.Is(cause, core.ErrClosed) {
			return true
		}
	}
	return false
}
