// These files wrote the dumps beside them. They ran in integration/compat of commit 975bf69,
// with view_test.go, in one process for each store:
//
//	go test ./compat -run 'TestRecord/^redis$'
//
// They are kept to show what the dumps hold. The dumps never change.
package compat

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/dedupe"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/sqltest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
	"github.com/queuedlock/qlock/middleware/idempotency"
)

// long outlasts the hour in which the recording process's own requests lapse.
const long = 3 * time.Hour

func TestRecord(t *testing.T) {
	for _, store := range []sqltest.Kind{"redis", sqltest.Postgres, sqltest.MariaDB, sqltest.SQLite} {
		t.Run(string(store), func(t *testing.T) { record(t, store) })
	}
}

func record(t *testing.T, store sqltest.Kind) {
	riverKind := fleet.River
	if store == sqltest.SQLite {
		riverKind = fleet.RiverSQLite
	}
	tasks, addr := fleet.Asynq.Start(t)
	jobs, riverAddr := riverKind.Start(t)
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	opts := []core.ClientOption{core.WithLivenessTimeout(time.Hour), core.WithLabel("released"), locktest.ReportQueued}
	var db sqltest.Database
	var locks *core.Client
	if store == "redis" {
		locks = locktest.Client(t, rdb, opts...)
	} else {
		db = store.Start(t)
		locks = db.Client(t, opts...)
	}

	locktest.Hold(t, locks, "vendor")
	recordJobs(t, locks, "asynq", tasks)
	recordJobs(t, locks, "river", jobs)
	recordPlaces(t, locks)
	endLoads := func() {}
	if store == "redis" {
		recordReplies(t, locks, rdb)
		endLoads = recordCache(t, locks, rdb)
	}
	resume := recordLocks(t, locks) // last, since tombstones last 10 s

	out := &writer{T: t}
	out.time()
	out.line("resume", resume)
	for _, line := range view(t, locks) {
		out.line("view", line)
	}
	out.redis(rdb, "*")
	out.river(riverKind, riverAddr)
	if store == "redis" {
		endLoads()
		out.prefix = []string{"later"}
		out.line("del", "qlock:d:reports:failing", "qlock:d:reports:too large")
		out.redis(rdb, "qlock:d:reports!*")
	} else {
		out.tables(db)
	}
	out.save(string(store) + ".txt")
}

func recordLocks(t *testing.T, locks *core.Client) (resume string) {
	ctx := t.Context()
	held := locktest.Hold(t, locks, "held", core.WithTTL(time.Hour), core.WithMetadata(map[string]string{"order": "7 & 8"}))
	must(t, held.Extend(ctx, time.Minute))
	_, err := locks.Acquire(held.Context(), "held", core.WithReentry(core.ReentryPass))
	must(t, err)
	locktest.Hold(t, locks, "any \x00\xff bytes")
	resume, err = locktest.Hold(t, locks, "detached", core.WithTTL(long)).Detach(ctx)
	must(t, err)

	locktest.Hold(t, locks, "pool", core.WithLimit(5), core.WithWeight(3))
	locktest.Hold(t, locks, "pool", core.Shared())
	locktest.Wait(t, locks, "pool", core.WithLimit(5), core.WithWeight(2), core.WithRandomOrder())
	locktest.Wait(t, locks, "pool", core.WithPriority(5))

	rate := []core.Option{core.Shared(), core.WithRate(1, long), core.WithBurst(2)}
	must(t, locktest.Hold(t, locks, "rated", rate...).Release(ctx))
	locktest.Hold(t, locks, "rated", rate...)
	locktest.Wait(t, locks, "rated", rate...)

	must(t, locks.Pause(ctx, "paused", long))
	locktest.Wait(t, locks, "paused")

	for _, name := range []string{"leader", "resigned"} {
		term, err := locks.Campaign(ctx, name, core.WithGuard(0), core.WithMetadata(map[string]string{"addr": "web-1"}))
		must(t, err)
		if name == "resigned" {
			must(t, locks.Pause(ctx, name, long)) // which keeps the lock, and so its previous leader
			must(t, term.Resign(ctx))
		}
	}

	// A victim's release would remove its tombstone, so these leases are never released.
	locktest.Hold(t, locks, "evicted")
	granted := locktest.Wait(t, locks, "evicted")
	_, err = locks.ForceUnlock(ctx, "evicted")
	must(t, errors.Join(err, <-granted))
	locktest.Hold(t, locks, "cleared")
	locktest.Wait(t, locks, "cleared")
	_, err = locks.Clear(ctx, "cleared")
	must(t, err)
	return resume
}

type noWorkers struct{}

func (noWorkers) Wake(_ context.Context, jobs []core.ParkedJob) ([]core.WakeResult, error) {
	return make([]core.WakeResult, len(jobs)), nil
}

// recordPlaces has jobs that never come back: one is woken, one is passed over, and one has a claim.
func recordPlaces(t *testing.T, locks *core.Client) {
	ctx := t.Context()
	park := func(grace time.Duration, name string, opts ...core.Option) {
		parker, err := locks.NewParker("manual", noWorkers{}, core.WithWaitSlots(0), core.WithGrace(grace), core.WithBackstop(long))
		must(t, err)
		err = parker.Do(ctx, name, core.Delivery{Queue: "default", ID: name}, func(context.Context) error { return nil }, opts...)
		if back, ok := errors.AsType[*core.PutBack](err); !ok || back.Cause != nil {
			t.Fatalf("%s was not parked: %v", name, err)
		}
	}
	holder := locktest.Hold(t, locks, "woken")
	park(long, "woken")
	must(t, holder.Release(ctx))

	holder = locktest.Hold(t, locks, "passed")
	park(100*time.Millisecond, "passed")
	next := locktest.Wait(t, locks, "passed")
	must(t, errors.Join(holder.Release(ctx), <-next))

	// Each of the job's two locks is taken whenever the other is free.
	also := core.WithAlso("claimed:z")
	z := locktest.Hold(t, locks, "claimed:z")
	park(long, "claimed", also)
	first := locktest.Hold(t, locks, "claimed")
	next = locktest.Wait(t, locks, "claimed:z")
	must(t, z.Release(ctx))
	park(long, "claimed", also)
	must(t, errors.Join(<-next, first.Release(ctx)))
	park(long, "claimed", also)
}

// recordJobs names each lock after the system and a case, and each job after its lock.
func recordJobs(t *testing.T, locks *core.Client, name string, system fleet.System) {
	ctx := t.Context()
	await := func(want fleet.State, jobs ...fleet.Job) {
		for _, job := range jobs {
			testserver.Eventually(t, job.Name+" to be "+string(want), func() bool {
				status, _ := system.Status(ctx, job.Name)
				return status.State == want
			})
		}
	}
	failed := errors.New("failed on purpose")
	server := fleet.Server{
		Workers: 2, Brisk: true, Locks: locks, Delivered: func(fleet.Job) {}, RetryDelay: long,
		Parking: []core.ParkOption{core.WithBackstop(long), core.WithWaitSlots(0)},
		Handle: func(_ context.Context, job fleet.Job) error {
			if job.Name == name+":deferred-0" || job.Name == name+":halted-0" {
				return failed
			}
			return nil
		},
		After: func(job fleet.Job, err error) error {
			if job.Name == name+":succeeded-0" {
				return failed // the job system never hears of the success
			}
			return err
		},
	}
	serve := func(policy core.Policy, work func()) {
		server.Policy = policy
		stop, err := system.Serve(server)
		must(t, err)
		work()
		stop()
	}
	serve(core.PolicySkip, func() {
		skipped := fleet.Job{Name: name + ":skipped", Key: "vendor", Retries: 2}
		must(t, system.Enqueue(ctx, skipped))
		await(fleet.Done, skipped)
	})
	serve(core.PolicyCoalesce, func() {
		parked := fleet.Job{Name: name + ":parked", Key: "vendor", Retries: 2}
		must(t, system.Enqueue(ctx, parked))
		await(fleet.Parked, parked)
	})

	server.Halt = true
	server.Also = []fleet.Also{{Key: func(job fleet.Job) string { return job.Also }, Lock: []core.Option{core.WithRate(100, time.Second)}}}
	serve(core.PolicyOrdered, func() {
		produce, err := system.Ordered(ctx, server)
		must(t, err)
		deferred, halted := fleet.Series(name+":deferred", 4, 0), fleet.Series(name+":halted", 2, 0)
		succeeded, further := fleet.Series(name+":succeeded", 1, 0), fleet.Series(name+":further", 2, 0)
		halted[0].Retries, further[0].Also = 0, "vendor"
		for _, jobs := range [][]fleet.Job{deferred[:3], halted, succeeded, further} {
			must(t, produce(ctx, jobs...))
		}
		await(fleet.Retrying, deferred[0], succeeded[0])
		must(t, system.Enqueue(ctx, deferred[3])) // it joins at its delivery
		await(fleet.Dead, halted[0])
		await(fleet.Parked, deferred[1], deferred[2], deferred[3], halted[1], further[0], further[1])
		testserver.Eventually(t, "the summaries", func() bool {
			seen := strings.Join(view(t, locks), "\n")
			return !slices.ContainsFunc([]string{
				name + `:deferred: in \S+ 3 behind .* scheduled`, name + ":halted: in .* halted true", name + ":further: in .* ready",
			}, func(pattern string) bool { return !regexp.MustCompile(pattern).MatchString(seen) })
		})
	})
}

// recordCache leaves three loads running. endLoads ends two of them, which then write notes.
func recordCache(t *testing.T, locks *core.Client, rdb *redis.Client) (endLoads func()) {
	const ages = 100 * 365 * 24 * time.Hour
	ctx := t.Context()
	cache := dedupe.New[string](locks, rdb, "reports",
		dedupe.WithTTL(ages), dedupe.WithNotFoundTTL(ages), dedupe.WithLoadTimeout(30*time.Minute), dedupe.WithMaxSize(100))
	_, err := cache.Get(ctx, "present", func(context.Context) (string, error) { return "a report", nil })
	must(t, errors.Join(err, cache.Group("tenant:7").Set(ctx, "present", "a tenant's report")))
	_, _ = cache.Get(ctx, "missing", func(context.Context) (string, error) { return "", dedupe.ErrNotFound })
	stale := dedupe.New[string](locks, rdb, "reports", dedupe.WithTTL(time.Millisecond), dedupe.WithStaleOnError(ages))
	must(t, stale.Set(ctx, "stale", "an old report"))

	var started, ended sync.WaitGroup
	end := make(chan struct{})
	load := func(key string, until <-chan struct{}, value string, err error) func() {
		started.Add(1)
		return func() {
			_, _ = cache.Get(ctx, key, func(context.Context) (string, error) {
				started.Done()
				<-until
				return value, err
			})
		}
	}
	go load("loading", ctx.Done(), "", nil)()
	ended.Go(load("failing", end, "", errors.New("the source is down")))
	ended.Go(load("too large", end, strings.Repeat("x", 200), nil))
	started.Wait()
	return func() {
		close(end)
		ended.Wait()
	}
}

// recordReplies leaves a record in each state, under the key of that state's name.
func recordReplies(t *testing.T, locks *core.Client, rdb *redis.Client) {
	started := make(chan struct{})
	guard := idempotency.New(locks, rdb, func(*http.Request) (string, error) { return "user:7", nil },
		idempotency.WithMaxReplySize(100), idempotency.WithStoredStatuses(func(status int) bool { return status < 500 }))
	handler := guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch idempotency.Key(r.Context()) {
		case "done":
			w.Header().Set("Location", "/charges/1")
			w.WriteHeader(http.StatusCreated)
			_, _ = w.Write([]byte("charge 1"))
		case "oversized":
			_, _ = w.Write(make([]byte, 200))
		case "free":
			w.WriteHeader(http.StatusServiceUnavailable)
		case "unknown":
			panic("interrupted")
		case "started":
			close(started)
			<-t.Context().Done()
		}
	}))
	send := func(key string) {
		defer func() { _ = recover() }()
		r := httptest.NewRequest(http.MethodPost, "/charges?currency=eur", strings.NewReader(`{"cents": 500}`))
		r.Header.Set("Idempotency-Key", key)
		handler.ServeHTTP(httptest.NewRecorder(), r)
	}
	for _, key := range []string{"done", "oversized", "free", "unknown"} {
		send(key)
	}
	go send("started")
	<-started
}
