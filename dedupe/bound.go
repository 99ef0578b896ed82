package dedupe

import (
	"context"
	"fmt"
	"time"
)

// bound runs cmd in the background and calls finish once: with the reply, or
// with an error at the timeout. go-redis does not interrupt a read when its
// context ends, so a command can outlive that. Only ctx's values are used, since
// callers share commands.
func bound(ctx context.Context, timeout time.Duration, cmd command, finish func(reply)) {
	go func() {
		ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
		defer cancel()
		timer := time.AfterFunc(timeout, func() {
			cancel()
			finish(reply{err: fmt.Errorf("no answer from Redis in %v", timeout)})
		})
		raw, err := cmd(ctx)
		if timer.Stop() {
			finish(reply{raw, err})
		}
	}()
}
