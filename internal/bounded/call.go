package bounded

import (
	"context"
	"time"
)

// Call runs f, and returns the error of ctx if that ends first. It is for a rare
// call, whose caller sets the time limit.
func Call[T any](ctx context.Context, f func() (T, error)) (T, error) {
	return Await(ctx, func(finish func(T, error)) {
		go func() { finish(f()) }()
	})
}

// Await has start begin some work, which calls finish once. It returns what finish is given, or
// the error of ctx if that ends first. The work then goes on.
func Await[T any](ctx context.Context, start func(finish func(T, error))) (none T, _ error) {
	type outcome struct {
		value T
		err   error
	}
	done := make(chan outcome, 1)
	start(func(value T, err error) { done <- outcome{value, err} })
	select {
	case o := <-done:
		return o.value, o.err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

// Outlast returns a context that ends d after ctx does. It is for a call that the server
// should be given the time to end, because cutting it off would cost its connection.
func Outlast(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(d, cancel) })
	return later, func() {
		stop()
		cancel()
	}
}
