package bounded

import "context"

// Call runs f, and returns the error of ctx if that ends first. It is for a rare
// call, whose caller sets the time limit.
func Call[T any](ctx context.Context, f func() (T, error)) (none T, _ error) {
	type outcome struct {
		value T
		err   error
	}
	done := make(chan outcome, 1)
	go func() {
		value, err := f()
		done <- outcome{value, err}
	}()
	select {
	case o := <-done:
		return o.value, o.err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}
