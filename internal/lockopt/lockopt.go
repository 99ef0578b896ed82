// Package lockopt has the lock options that only qlock's middlewares can give.
//
// Each function returns an option of the type O, which is core.Option. That type's
// parameter is not exported, so they reach it by its method.
package lockopt

import (
	"context"
	"time"
)

// Extra is what these options have set.
type Extra struct {
	// Fallback is nil unless [WithFallback] was given.
	Fallback *Bounds
	// Unattended is set by [Unattended].
	Unattended bool
	// Keeper is nil unless [WithKeeper] was given.
	Keeper Keeper
}

// Bounds limit a wait, as core.WithWait and core.WithMaxWaiters do.
type Bounds struct {
	Wait       time.Duration
	MaxWaiters int
}

// Target is the parameter of a core.Option.
type Target interface{ Extra() *Extra }

// WithFallback gives the bounds that apply where neither the call's options nor the
// client's defaults have one.
func WithFallback[O ~func(P), P Target](bounds Bounds) O {
	return func(options P) { options.Extra().Fallback = &bounds }
}

// Unattended says that the call's error does not reach the user's code. So an outage or a
// lost lease is logged even if the client has no logger.
func Unattended[O ~func(P), P Target]() O {
	return func(options P) { options.Extra().Unattended = true }
}

// Keeper reports whether it takes over the release of the lease that has the given context.
type Keeper func(lease context.Context, release func()) bool

// WithKeeper has Do offer its lease to keep once the work has returned, and release it only if
// keep declines.
func WithKeeper[O ~func(P), P Target](keep Keeper) O {
	return func(options P) { options.Extra().Keeper = keep }
}

// OuterLease is the key under which a lease's context has the *core.Lease that was held around it.
type OuterLease struct{}
