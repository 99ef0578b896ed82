package riverlock

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivertype"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// ordered has the fixture insert through an ordered middleware, whose lock is "sync".
func (f *fixture) ordered() *Middleware {
	mw := f.middleware(JobKind(), WithPolicy(core.PolicyOrdered))
	f.admin = f.newClient(mw.Configure(&river.Config{}))
	return mw
}

// record serves jobs under mw, and yields the name of each that runs.
func (f *fixture) record(mw *Middleware) <-chan string {
	ran := make(chan string, 1000)
	f.serveConfigured(mw, &river.Config{}, 4, func(_ context.Context, job *river.Job[syncArgs]) error {
		ran <- job.Args.Name
		return nil
	})
	return ran
}

func (f *fixture) wantRuns(ran <-chan string, names ...string) {
	f.Helper()
	for _, want := range names {
		if got := testserver.Receive(f, ran); got != want {
			f.Fatalf("%s ran, want %s", got, want)
		}
	}
}

func TestOrderHoldsAcrossPrioritiesWithAndWithoutTheIndexes(t *testing.T) {
	eachDatabase(t, func(f *fixture) {
		const warning = "lacks the indexes"
		mw := f.ordered()
		f.insert("deleted", &river.InsertOpts{ScheduledAt: time.Now().Add(time.Hour)})
		ran := f.record(mw)
		for round, indexed := range []bool{false, true} {
			if indexed {
				expect.OK(f, mw.CreateOrderIndexes(f.Context()))
				expect.OK(f, mw.CreateOrderIndexes(f.Context()))
				f.insert("deleted", &river.InsertOpts{Pending: true})
			}
			var names []string
			for i := range 6 {
				names = append(names, fmt.Sprint(round, "-", i))
				f.insert(names[i], &river.InsertOpts{Priority: 4 - i%4})
			}
			testserver.Eventually(f, "the last job to be deferred", func() bool { return RecordOf(f.job(names[5])) == Record{Parked: true, Lock: "sync"} })
			_, err := f.admin.JobDelete(f.Context(), f.ids["deleted"])
			expect.OK(f, err)
			f.wantRuns(ran, names...)
			if job := f.await(names[5], rivertype.JobStateCompleted); job.Attempt != 1 || time.Since(job.ScheduledAt).Abs() > time.Hour {
				f.Errorf("a deferred job ended as %+v", job)
			}
		}
		if f.logs.FilterMessageSnippet(warning).Len() != 1 {
			f.Errorf("logged %v, want one warning about the indexes", f.logs.All())
		}
	})
}

func TestInsertKeepsMetadataAndUniqueness(t *testing.T) {
	eachDatabase(t, func(f *fixture) {
		mw := f.ordered()
		opts := &river.InsertOpts{Metadata: []byte(`{"n": 9007199254740993, "qlock_success": 1}`), UniqueOpts: river.UniqueOpts{ByArgs: true}}
		f.insert("a", opts)
		if again, err := f.admin.Insert(f.Context(), syncArgs{Name: "a"}, opts); err != nil || !again.UniqueSkippedAsDuplicate {
			f.Errorf("a duplicate got %+v, %v", again, err)
		}
		if _, err := f.admin.Insert(f.Context(), syncArgs{}, &river.InsertOpts{Metadata: []byte(`[]`)}); !errors.Is(err, core.ErrInvalid) {
			f.Errorf("metadata that is no object got %v", err)
		}
		f.insert("b", nil)
		f.wantRuns(f.record(mw), "a", "b")
		var metadata struct{ N int64 }
		if expect.OK(f, json.Unmarshal(f.job("a").Metadata, &metadata)); metadata.N != 9007199254740993 {
			f.Errorf("the metadata became %s", f.job("a").Metadata)
		}
	})
}

func TestInsertCallsTheKeyFunctionOnlyUnderAnOrderedPolicy(t *testing.T) {
	t.Parallel()
	f, errKey := onSQLite(t), errors.New("no key")
	insert := func(key KeyFunc, policy core.Policy) error {
		client := f.newClient(&river.Config{Middleware: []rivertype.Middleware{f.middleware(key, WithPolicy(policy))}})
		_, err := client.Insert(t.Context(), syncArgs{}, nil)
		return err
	}
	failing := func(context.Context, *rivertype.JobRow) (string, error) { return "", errKey }
	unprintable := func(context.Context, *rivertype.JobRow) (string, error) {
		return strings.Repeat("\xff", core.MaxNameLen), nil
	}
	expect.OK(f, insert(failing, core.PolicyWait))
	if err := insert(failing, core.PolicyLatest); !errors.Is(err, errKey) {
		t.Errorf("a key's error gave %v", err)
	}
	if err := insert(unprintable, core.PolicyOrdered); !errors.Is(err, core.ErrInvalid) {
		t.Errorf("a name that no index can hold gave %v", err)
	}
}

func TestAnOpenOrRolledBackInsertHoldsNobodyUp(t *testing.T) {
	t.Parallel()
	pool, err := pgxpool.New(t.Context(), testserver.PostgresDatabase(t))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(pool.Close)
	f := newFixture(t, riverpgxv5.New(pool), "")
	mw := f.ordered()
	client, err := river.NewClient(riverpgxv5.New(pool), &river.Config{Logger: silent, Middleware: []rivertype.Middleware{mw}})
	expect.OK(f, err)
	tx, err := pool.Begin(t.Context())
	expect.OK(f, err)
	_, err = client.InsertTx(t.Context(), tx, syncArgs{Name: "rolled back"}, nil)
	expect.OK(f, err)
	_, err = client.InsertManyFast(t.Context(), []river.InsertManyParams{
		{Args: syncArgs{Name: "a"}, InsertOpts: &river.InsertOpts{Priority: 4}}, {Args: syncArgs{Name: "b"}},
	})
	expect.OK(f, err)
	ran := f.record(mw)
	f.wantRuns(ran, "a", "b")
	expect.OK(f, tx.Rollback(t.Context()))
	f.insert("c", nil)
	f.wantRuns(ran, "c")
}

func TestABurstIsDeferredInBulkAndReleaseOrderedWakesIt(t *testing.T) {
	eachDatabase(t, func(f *fixture) {
		const n = 80
		mw := f.ordered()
		expect.OK(f, mw.CreateOrderIndexes(f.Context()))
		f.insert("first", &river.InsertOpts{ScheduledAt: time.Now().Add(time.Hour)})
		for i := range n {
			f.insert(fmt.Sprint(i), nil)
		}
		client := f.serve(&river.Config{Middleware: []rivertype.Middleware{mw}}, 1, func(context.Context, *river.Job[syncArgs]) error { return nil })
		f.await("0", rivertype.JobStateScheduled)
		expect.OK(f, client.Stop(f.Context()))
		if last := f.job(fmt.Sprint(n - 1)); !RecordOf(last).Parked || len(last.AttemptedBy) > 0 {
			f.Errorf("the last job is %+v, want it deferred without a delivery", last)
		}

		if woken, err := mw.ReleaseOrdered(f.Context()); woken != n || err != nil {
			f.Errorf("woke %d, %v", woken, err)
		}
		ran := f.record(f.middleware(JobKind()))
		for range n {
			testserver.Receive(f, ran)
		}
	})
}
