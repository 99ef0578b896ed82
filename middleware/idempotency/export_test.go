package idempotency

import "time"

// WithFinishFor shortens how long an attempt tries to store its outcome.
func WithFinishFor(d time.Duration) Option { return func(c *config) { c.finishFor = d } }
