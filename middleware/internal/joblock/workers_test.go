package joblock

import (
	"context"
	"testing"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/testing/expect"
)

func TestAJobCountsAsOneBusyWorkerWithOrWithoutALock(t *testing.T) {
	workers := &jobdriver.Workers{Count: 4}
	through := func(key key, next func(context.Context) error) func(context.Context) error {
		w := newWorker(t, key, Settings[string]{})
		d := w.guard.Delivery("default", "1", "job")
		d.Workers = workers
		return func(ctx context.Context) error { return w.guard.Run(ctx, w.parker, "7", d, Place{}, next).Err }
	}
	handler := func(context.Context) error {
		expect.Equal(t, "busy during the job", workers.Busy.Load(), 1)
		return nil
	}
	expect.OK(t, through(noName, handler)(t.Context()))
	expect.OK(t, through(noName, through(byID, handler))(t.Context()))
	expect.Equal(t, "busy afterwards", workers.Busy.Load(), 0)
}
