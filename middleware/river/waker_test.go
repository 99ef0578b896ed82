package riverlock

import (
	"context"
	"errors"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// These tests pin what the waker knows of River's table: every job in them got
// into its state through River itself.

const marker = "m1"

func putBack(ctx context.Context, marker string, d time.Duration) error {
	return errors.Join(river.MetadataSet(ctx, markKey, mark(marker, 0)), river.JobSnooze(d))
}

// settle works each named job once, and stops the client.
func (f *fixture) settle(work workFunc, names ...string) {
	for _, name := range names {
		f.insert(name, nil)
	}
	worked := make(chan struct{}, len(names))
	client := f.serve(&river.Config{RetryPolicy: retryInAnHour{}}, len(names), func(ctx context.Context, job *river.Job[syncArgs]) error {
		worked <- struct{}{}
		return work(ctx, job)
	})
	for range names {
		testserver.Receive(f, worked)
	}
	expect.OK(f, client.Stop(f.Context()))
}

type retryInAnHour struct{}

func (retryInAnHour) NextRetry(*rivertype.JobRow) time.Time { return time.Now().Add(time.Hour) }

func parkForAnHour(ctx context.Context, _ *river.Job[syncArgs]) error {
	return putBack(ctx, marker, time.Hour)
}

func (f *fixture) parked(name string) jobdriver.ParkedJob {
	return jobdriver.ParkedJob{Job: jobdriver.Job{Queue: river.QueueDefault, ID: strconv.FormatInt(f.ids[name], 10)}, Marker: marker}
}

func (f *fixture) wake(names ...string) []jobdriver.WakeResult { return f.wakeAs(false, names...) }

func (f *fixture) wakeAs(bulk bool, names ...string) []jobdriver.WakeResult {
	f.Helper()
	jobs := make([]jobdriver.ParkedJob, len(names))
	for i, name := range names {
		jobs[i] = f.parked(name)
		jobs[i].Bulk = bulk
	}
	results, err := f.waker.Wake(f.Context(), jobs)
	expect.OK(f, err)
	return results
}

func (f *fixture) wantWillRun(name string, want bool) {
	f.Helper()
	if got, err := f.waker.WillRun(f.Context(), f.parked(name)); got != want || err != nil {
		f.Errorf("%s: WillRun = %t, %v", name, got, err)
	}
}

func (f *fixture) deliveries() <-chan string {
	delivered := make(chan string, 10)
	f.serve(&river.Config{}, 1, func(_ context.Context, job *river.Job[syncArgs]) error {
		delivered <- job.Args.Name
		return nil
	})
	return delivered
}

func TestWokenJobsPassEachOtherJobOnceInTheOrderOfTheirWakes(t *testing.T) {
	eachDatabase(t, func(f *fixture) {
		f.settle(parkForAnHour, "a", "b", "c", "d", "bulk 2", "bulk 1", "bulk 3")
		f.insert("backlog", &river.InsertOpts{ScheduledAt: time.Now().Add(-24 * time.Hour)})
		expect.OK(f, f.waker.table.exec.Exec(f.Context(), "UPDATE "+f.table()+" SET state = 'available' WHERE id = "+strconv.FormatInt(f.ids["backlog"], 10)))
		f.wakeAs(true, "bulk 1", "bulk 2")
		f.wake("c", "a")
		f.wake("d")
		f.wakeAs(true, "bulk 3")
		f.wake("c", "b") // c's is a repeat
		delivered := f.deliveries()
		for _, want := range []string{"c", "a", "bulk 1", "d", "bulk 2", "b", "bulk 3", "backlog"} {
			if got := testserver.Receive(f, delivered); got != want {
				f.Fatalf("delivered %q, want %q", got, want)
			}
		}
	})
}

func (f *fixture) table() string {
	if f.waker.table.schema == "" {
		return "river_job"
	}
	return `"` + f.waker.table.schema + `".river_job`
}

func TestWakeNotifiesAnIdleClient(t *testing.T) {
	eachDatabase(t, func(f *fixture) {
		f.settle(parkForAnHour, "parked")
		f.insert("first", nil)
		delivered := f.deliveries()
		testserver.Receive(f, delivered)
		f.await("first", rivertype.JobStateCompleted) // by now the client is idle
		f.wake("parked")
		if job := f.await("parked", rivertype.JobStateCompleted); job.Attempt != 1 {
			f.Errorf("the job took %d attempts", job.Attempt)
		}
	})
}

func TestWakeMovesOnlyAJobThatItsParkPutBack(t *testing.T) {
	eachDatabase(t, func(f *fixture) {
		f.settle(func(ctx context.Context, job *river.Job[syncArgs]) error {
			// The mark is on all of them, as if left over from a park.
			err := putBack(ctx, marker, time.Hour)
			switch job.Args.Name {
			case "briefly parked":
				return putBack(ctx, marker, 4*time.Second)
			case "reparked":
				return putBack(ctx, marker+"0", time.Hour)
			case "snoozed":
				return errors.Join(river.MetadataSet(ctx, markKey, ""), err)
			case "failed":
				return errors.New("a real failure")
			case "completed":
				return nil
			}
			return err
		}, "parked", "briefly parked", "reparked", "snoozed", "failed", "completed", "cancelled", "deleted")
		f.insert("available", nil) // first, since an older River on SQLite would reuse the deleted id
		_, err := f.admin.JobCancel(f.Context(), f.ids["cancelled"])
		expect.OK(f, err)
		_, err = f.admin.JobDelete(f.Context(), f.ids["deleted"])
		expect.OK(f, err)

		for name, want := range map[string]jobdriver.WakeResult{
			"reparked": jobdriver.WakeDone, "available": jobdriver.WakeLater,
			"snoozed": jobdriver.WakeGone, "failed": jobdriver.WakeGone, "completed": jobdriver.WakeGone,
			"cancelled": jobdriver.WakeGone, "deleted": jobdriver.WakeGone,
		} {
			f.wantWillRun(name, want != jobdriver.WakeGone)
			before := f.job(name)
			result := f.wake(name)[0]
			// The write must be safe by itself, as a job may change after the read.
			expect.OK(f, f.waker.table.wake(f.Context(), []wakeRow{{ID: f.ids[name], Marker: marker, At: f.waker.nextAt(false)}}, nil))
			if after := f.job(name); result != want || !reflect.DeepEqual(before, after) {
				f.Errorf("%s: result %d, want %d; job went from %+v to %+v", name, result, want, before, after)
			}
		}
		for _, name := range []string{"parked", "briefly parked"} {
			f.wantWillRun(name, true)
			result := f.wake(name)[0]
			job := f.job(name)
			if result != jobdriver.WakeDone || job.State != rivertype.JobStateAvailable || time.Since(job.ScheduledAt) < time.Hour ||
				!strings.Contains(string(job.Metadata), "snoozes") {
				f.Errorf("%s: result %d, job %+v", name, result, job)
			}
		}
	})
}

func TestWakeOfARunningJobIsTriedAgainLater(t *testing.T) {
	eachDatabase(t, func(f *fixture) {
		f.insert("running", nil)
		f.serve(&river.Config{}, 1, func(ctx context.Context, _ *river.Job[syncArgs]) error {
			<-ctx.Done()
			return nil
		})
		f.await("running", rivertype.JobStateRunning)
		if result := f.wake("running")[0]; result != jobdriver.WakeLater {
			f.Errorf("result = %d, want WakeLater", result)
		}
	})
}

func TestRunningJobWillNotRunOnceItsCancellationIsRequested(t *testing.T) {
	eachDatabase(t, func(f *fixture) {
		f.insert("running", nil)
		f.serve(&river.Config{}, 1, func(context.Context, *river.Job[syncArgs]) error {
			<-f.Context().Done()
			return nil
		})
		f.await("running", rivertype.JobStateRunning)
		f.wantWillRun("running", true)
		_, err := f.admin.JobCancel(f.Context(), f.ids["running"])
		expect.OK(f, err)
		f.wantWillRun("running", false)
	})
}

func TestMarkFromAnEarlierAttemptDoesNotCutARetryDelayShort(t *testing.T) {
	job := &rivertype.JobRow{
		State: rivertype.JobStateAvailable, Attempt: 1, ScheduledAt: time.Now().Add(time.Hour),
		Metadata: []byte(`{"` + markKey + `": "` + mark(marker, 0) + `"}`),
	}
	if got := verdict(job); got != jobdriver.WakeGone {
		t.Errorf("verdict = %d, want WakeGone", got)
	}
}

// namespace returns that of a new middleware's jobs.
func (f *fixture) namespace() string {
	f.Helper()
	in := f.started(f.middleware(JobKind()))
	defer f.hold("probe")()
	err := in.parker.Do(f.Context(), "probe", jobdriver.Delivery{Job: jobdriver.Job{ID: "1"}, LastAttempt: true}, func(context.Context) error { return nil })
	back, parked := errors.AsType[*core.PutBack](err)
	if !parked {
		f.Fatalf("the job was not parked: %v", err)
	}
	return back.Namespace
}

func TestTheDefaultNamespaceTellsDatabasesOfOneNameApart(t *testing.T) {
	t.Parallel()
	withoutMigrations := onPostgres(t, "")
	expect.OK(withoutMigrations, withoutMigrations.waker.table.exec.Exec(t.Context(), "DROP TABLE river_migration"))
	ids := map[string]bool{}
	for _, tc := range []struct {
		f    *fixture
		want string
	}{
		{onPostgres(t, ""), ":public:"},
		{onPostgres(t, "Jobs"), ":Jobs:"},
		{withoutMigrations, ":public:"},
		{onSQLite(t), "river:jobs.db:main:"},
		{onSQLite(t), "river:jobs.db:main:"},
	} {
		namespace := tc.f.namespace()
		_, id, _ := strings.Cut(namespace, tc.want)
		if id == "" || ids[id] {
			t.Errorf("namespace = %q, want a new id after %q", namespace, tc.want)
		}
		ids[id] = true
		if again := tc.f.namespace(); again != namespace {
			t.Errorf("another middleware has the namespace %q, want %q", again, namespace)
		}
	}
}
