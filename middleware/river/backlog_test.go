package riverlock

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/testing/expect"
)

func TestAPageIsSnoozedAndWokenBetweenNewJobs(t *testing.T) {
	eachDatabase(t, func(f *fixture) {
		var seen atomic.Pointer[rivertype.JobRow]
		mw := f.middleware(func(_ context.Context, job *rivertype.JobRow) (string, error) {
			seen.CompareAndSwap(nil, job)
			return "sync", nil
		})
		w := f.started(mw).system.(*waker)
		expect.OK(f, mw.Work(f.Context(), &rivertype.JobRow{Queue: river.QueueDefault, Kind: "sync"}, func(context.Context) error { return nil }))
		seen.Store(nil)
		f.insert("a", &river.InsertOpts{Tags: []string{"tag"}, MaxAttempts: 1, Metadata: []byte(`{"own":1}`)})
		for _, name := range []string{"b", "cancelled", "new1", "new2"} {
			f.insert(name, nil)
		}
		due := f.job("a").ScheduledAt

		page, err := w.Peek(f.Context(), river.QueueDefault, 3)
		expect.OK(f, err)
		row, stored := seen.Load(), f.job("a")
		expect.Equal(f, "the key's row", fmt.Sprint(row.ID, row.Tags, row.Attempt, row.Priority, row.MaxAttempts, row.CreatedAt.UnixMilli()),
			fmt.Sprint(stored.ID, stored.Tags, 1, stored.Priority, 1, stored.CreatedAt.UnixMilli()))
		expect.Equal(f, "more", page.More, true)
		expect.Equal(f, "last attempt", page.Jobs[0].LastAttempt, true)

		wake := func(i int) jobdriver.WakeResult {
			results, err := w.Wake(f.Context(), []jobdriver.ParkedJob{{Job: page.Jobs[i].Job, Marker: "m.1", Lock: "sync"}})
			expect.OK(f, err)
			return results[0]
		}
		expect.Equal(f, "an early wake", wake(0), jobdriver.WakeLater)
		_, err = f.admin.JobCancel(f.Context(), f.ids["cancelled"])
		expect.OK(f, err)
		back := &core.PutBack{Marker: "m.1", Lock: "sync", Delay: time.Hour}
		done, err := page.PutBack(f.Context(), []*core.PutBack{back, back, back})
		expect.OK(f, err)
		expect.Equal(f, "put back", [3]bool(done), [3]bool{true, true, false})
		expect.Equal(f, "record", RecordOf(f.job("a")), Record{Parked: true, Lock: "sync"})

		newDue := f.job("new1").ScheduledAt
		expect.Equal(f, "wakes", [2]jobdriver.WakeResult{wake(0), wake(1)}, [2]jobdriver.WakeResult{})
		ran := make(chan string, 4)
		f.serveConfigured(mw, &river.Config{}, 1, func(_ context.Context, job *river.Job[syncArgs]) error {
			ran <- job.Args.Name
			return nil
		})
		f.wantRuns(ran, "a", "new1", "b", "new2")
		expect.Equal(f, "the time of a", f.job("a").ScheduledAt.UnixMilli(), due.UnixMilli())
		expect.Equal(f, "the time of new1", f.job("new1").ScheduledAt.UnixMilli(), newDue.UnixMilli())
	})
}
