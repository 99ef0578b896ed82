package compat

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/dedupe"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/sqltest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
	"github.com/queuedlock/qlock/middleware/idempotency"
)

func format2(t *testing.T, store sqltest.Kind, elapsed time.Duration) *restored {
	t.Helper()
	t.Parallel()
	return restore(t, "testdata/format2/"+string(store)+".txt", store, elapsed)
}

func onEachStore(t *testing.T, elapsed time.Duration, test func(*testing.T, *restored)) {
	t.Parallel()
	for _, store := range append([]sqltest.Kind{onRedis}, sqltest.Databases...) {
		t.Run(string(store), func(t *testing.T) { test(t, format2(t, store, elapsed)) })
	}
}

func TestTheLocksOfFormat2LookAndActAsTheyDid(t *testing.T) {
	onEachStore(t, justWritten, func(t *testing.T, in *restored) {
		locks, ctx := in.client(t), t.Context()
		if now := view(t, locks); !slices.Equal(now, in.view) {
			t.Errorf("the release saw:\n%s\nand now it is:\n%s", strings.Join(in.view, "\n"), strings.Join(now, "\n"))
		}
		for _, name := range []string{"held", "any \x00\xff bytes", "pool", "evicted", "woken", "claimed"} {
			_ = wantBusy(t, locks, name)
		}
		for _, name := range []string{"cleared", "asynq:further", "river:further"} { // tombstones, and jobs that stand by
			locktest.Hold(t, locks, name)
		}
		in.checkDetached(t, locks)
		if leader, err := locks.Leader(ctx, "leader"); leader == nil || leader.Metadata["addr"] != "web-1" {
			t.Errorf("the leader is %+v, %v", leader, err)
		}
		expect.OK(t, locks.Pause(ctx, "resigned", 0))
		term, err := locks.Campaign(ctx, "resigned", core.WithGuard(0))
		if expect.OK(t, err); term.Previous == nil || term.Previous.Metadata["addr"] != "web-1" {
			t.Errorf("the previous leader is %+v", term.Previous)
		}
	})
}

func TestWhatFormat2StoredOutlivesItsProcess(t *testing.T) {
	onEachStore(t, expired, func(t *testing.T, in *restored) {
		if in.lockDB.Kind != "" {
			expect.OK(t, in.lockDB.Migrate(t.Context())) // as a program does when it starts
		}
		locks := in.client(t)
		for _, name := range []string{"held", "pool", "leader", "evicted"} {
			locktest.Hold(t, locks, name)
		}
		rated := wantBusy(t, locks, "rated", core.Shared(), core.WithRate(1, 3*time.Hour), core.WithBurst(2))
		paused := wantBusy(t, locks, "paused")
		if rated.RetryAfter < time.Hour || paused.RetryAfter < time.Hour || !paused.Paused {
			t.Errorf("the rate gives %v, and the pause %v", rated, paused)
		}
		in.checkDetached(t, locks)

		vendor := fleet.Also{Key: func(job fleet.Job) string { return job.Also }, Lock: []core.Option{core.WithRate(100, time.Second)}}
		ledger := in.serve(t, fleet.Server{Policy: core.PolicyOrdered, Halt: true, Also: []fleet.Also{vendor}})
		for name, system := range in.systems {
			checkJobs(t, name+":", system, ledger)
		}
	})
}

// checkJobs is for the jobs of one system, whose names start with prefix.
func checkJobs(t *testing.T, prefix string, system fleet.System, ledger *fleet.Ledger) {
	t.Helper()
	ranInOrder := func(lock string, n int) {
		t.Helper()
		got := awaitRuns(t, ledger, prefix+lock, n)
		if len(got) != n || !slices.IsSorted(got) {
			t.Errorf("%q ran", got)
		}
	}
	ranInOrder("parked", 1)
	ranInOrder("further", 2)
	ranInOrder("deferred", 0) // they wait for a retry of the first, as the halted ones do
	ranInOrder("halted", 0)
	for _, first := range []string{"deferred-0", "halted-0", "succeeded-0"} {
		expect.OK(t, system.Retry(t.Context(), prefix+first))
	}
	ranInOrder("deferred", 4)
	ranInOrder("halted", 2)
	testserver.Eventually(t, "the recorded success to be acknowledged", func() bool {
		status, err := system.Status(t.Context(), prefix+"succeeded-0")
		return err == nil && status.State == fleet.Done
	})
	ranInOrder("succeeded", 0)
	if status, err := system.Status(t.Context(), prefix+"skipped"); !status.Skipped || status.Lock != "vendor" {
		t.Errorf("the skipped job is %+v, %v", status, err)
	}
}

func TestTheCacheEntriesOfFormat2AreServed(t *testing.T) {
	in, ctx := format2(t, onRedis, expired), t.Context()
	cache := dedupe.New[string](in.client(t), in.rdb, "reports", dedupe.WithStaleOnError(100*365*24*time.Hour))
	checkAnswers(t, cache)
	inGroup, groupErr := cache.Group("tenant:7").Get(ctx, "present", loadAgain)
	stale, staleErr := cache.Get(ctx, "stale", func(context.Context) (string, error) { return "", errors.New("down") })
	takenOver, loadErr := cache.Get(ctx, "loading", loadAgain)
	expect.OK(t, errors.Join(groupErr, staleErr, loadErr))
	got := []string{inGroup, stale, takenOver}
	if !slices.Equal(got, []string{"a tenant's report", "an old report", "loaded again"}) {
		t.Errorf("got %q", got)
	}
}

func TestALoadOfFormat2IsAwaitedAndItsNoteIsRead(t *testing.T) {
	in := format2(t, onRedis, justWritten)
	locks := in.client(t)
	cache, answers := dedupe.New[string](locks, in.rdb, "reports"), map[string]chan string{}
	for _, key := range []string{"failing", "too large"} {
		answer := make(chan string, 1)
		answers[key] = answer
		go func() { answer <- fmt.Sprint(cache.Get(t.Context(), key, loadAgain)) }()
	}
	testserver.Eventually(t, "both to wait for the release's loads", func() bool {
		waiting := 0
		for lock := range locks.Locks(t.Context(), "dedupe:") {
			waiting += lock.Waiting
		}
		return waiting == 2
	})
	for _, command := range slices.Concat(in.later[1:], in.later[:1]) { // the notes, and then the end of the claims
		in.send(t, command)
	}
	for key, want := range map[string]string{"failing": "the source is down", "too large": "loaded again"} {
		if got := testserver.Receive(t, answers[key]); !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", key, got, want)
		}
	}
}

func TestTheIdempotencyRecordsOfFormat2AnswerRepeats(t *testing.T) {
	in := format2(t, onRedis, expired)
	guard := idempotency.New(in.client(t), in.rdb, func(*http.Request) (string, error) { return "user:7", nil })
	handler := guard(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "ran again") }))
	for key, want := range map[string]string{
		"done": "201 /charges/1 charge 1", "oversized": "reply_not_stored", "free": "ran again",
		"unknown": "outcome_unknown", "started": "outcome_unknown",
	} {
		r := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/charges?currency=eur", strings.NewReader(`{"cents": 500}`))
		r.Header.Set("Idempotency-Key", key)
		reply := httptest.NewRecorder()
		handler.ServeHTTP(reply, r)
		if got := fmt.Sprintf("%d %s %s", reply.Code, reply.Header().Get("Location"), reply.Body); !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", key, got, want)
		}
	}
}
