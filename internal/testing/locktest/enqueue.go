package locktest

import (
	"context"
	"sync"
	"testing"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// queuedKey is the context key of the function that tells Enqueue of its waiter.
type queuedKey struct{}

// ReportQueued is the option that a client needs for [Enqueue] and [Wait].
var ReportQueued = core.WithObserver(core.ObserverFunc(func(ctx context.Context, e core.Event) {
	if tell, ok := ctx.Value(queuedKey{}).(func()); ok && e.Kind == core.EventQueued {
		tell()
	}
}))

// Enqueue runs acquire in the background, and returns once its client knows that it is
// in line. The store shows the waiter sooner, but a fault injected then could lose the
// first reply, and a request without one fails where a waiter would keep its place.
func Enqueue(tb testing.TB, acquire func(ctx context.Context) error) {
	tb.Helper()
	type outcome struct {
		queued bool
		err    error
	}
	first := make(chan outcome, 2)
	tell := sync.OnceFunc(func() { first <- outcome{queued: true} })
	go func() { first <- outcome{err: acquire(context.WithValue(tb.Context(), queuedKey{}, tell))} }()
	if got := testserver.Receive(tb, first); !got.queued {
		tb.Fatalf("the request did not wait: %v", got.err)
	}
}

// Wait adds a waiter to the line of a busy lock. The channel gets the end of its
// wait. If it is granted, it keeps the lock.
func Wait(tb testing.TB, locks *core.Client, name string, opts ...core.Option) <-chan error {
	tb.Helper()
	ended := make(chan error, 1)
	Enqueue(tb, func(ctx context.Context) error {
		_, err := locks.Acquire(ctx, name, opts...)
		ended <- err
		return err
	})
	return ended
}
