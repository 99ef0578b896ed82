package joblock

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
)

type tenantKey struct{}

func (w *worker) foresee(jobType, job string, left Place) string {
	queued, _ := w.guard.Foresee(w.Context(), job, w.guard.Delivery("default", "id", jobType), left)
	if queued.Unsure {
		return queued.Name + "?"
	}
	return queued.Name
}

func TestALockIsForeseenOnlyWhereThatIsSafe(t *testing.T) {
	w := newWorker(t, func(ctx context.Context, job string) (string, error) {
		switch job {
		case "fails":
			return "name", errors.New("no name")
		case "panics":
			panic("no name")
		case "reads":
			tenant, _ := ctx.Value(tenantKey{}).(string)
			return "tenant:" + tenant, nil
		}
		ctx, cancel := context.WithTimeout(ctx, time.Minute) // which is no reading of a value
		defer cancel()
		return byID(ctx, job)
	}, Settings[string]{})
	expect.Equal(t, "before any delivery", w.foresee("job", "7", Place{}), "account:7?")
	w.deliver("1", "7", Place{})

	expect.Equal(t, "with a built-in key", w.foresee("job", "007", Place{}), "account:007")
	expect.Equal(t, "parked under that name", w.foresee("job", "7", Place{Lock: "account:7", Marker: "m"}), "account:7")
	expect.Equal(t, "parked under another", w.foresee("job", "7", Place{Lock: "old:7", Marker: "m"}), "")
	expect.Equal(t, "parked further in", w.foresee("job", "7", Place{Lock: "account:7", Marker: "m", Depth: 1}), "")
	expect.Equal(t, "of another type", w.foresee("other", "7", Place{}), "account:7?")
	expect.Equal(t, "of another type that has no key", w.foresee("other", "fails", Place{}), "")
	for _, job := range []string{"fails", "panics", "reads"} {
		expect.Equal(t, "with a key that "+job, w.foresee("job", job, Place{}), "?")
	}
	w.deliver("2", "7", Place{})
	expect.Equal(t, "once the key has read its context", w.foresee("job", "7", Place{}), "?")
}

func TestNoLockIsForeseenInsideAnother(t *testing.T) {
	w := newWorker(t, byID, Settings[string]{})
	expect.OK(t, w.locks.Do(t.Context(), "outer", func(ctx context.Context) error {
		return w.guard.Run(ctx, w.parker, "7", w.guard.Delivery("default", "1", "job"), Place{}, func(context.Context) error { return nil }).Err
	}, core.WithoutDefaults()))
	expect.Equal(t, "name", w.foresee("job", "7", Place{}), "?")
}
