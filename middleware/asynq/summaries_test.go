package asynqlock

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

const summariesKey = "qlock:o:"

// summarize stores a summary as a worker would have left it.
func (f *fixture) summarize(escapedName, namespace string) {
	f.Helper()
	member := fmt.Sprintf("1 %s %s %d b=1", escapedName, namespace, time.Now().UnixMicro())
	expect.OK(f, f.rdb.ZAdd(f.Context(), summariesKey, redis.Z{Member: member}).Err())
}

// summaries returns "namespace/name" for each summary.
func (f *fixture) summaries() (all []string) {
	f.Helper()
	for s, err := range f.locks.Sequences(f.Context(), "") {
		expect.OK(f, err)
		all = append(all, s.Namespace+"/"+s.First.Lock)
	}
	return all
}

// slowHeads holds back the answers of a real sequencer's Heads until resume is closed.
type slowHeads struct {
	*sequencer
	hasRead func()
	resume  <-chan struct{}
}

func (s slowHeads) Heads(ctx context.Context, names []string) ([]jobdriver.Head, error) {
	heads, err := s.sequencer.Heads(ctx, names)
	s.hasRead()
	<-s.resume
	return heads, err
}

func TestReleaseOrderedIsNotUndoneByCheckingThatIsUnderWay(t *testing.T) {
	p := newProducer(t)
	p.add("first", asynq.ProcessIn(time.Hour))
	p.add("second")
	locks, err := core.New(p.rdb)
	expect.OK(p, err)
	defer locks.Close()
	read, resume := make(chan bool, 1), make(chan struct{})
	parker, err := locks.NewParker("slow", slowHeads{p.mw.sequencer, sync.OnceFunc(func() { read <- true }), resume})
	expect.OK(p, err)
	testserver.Receive(t, read)

	// A release that rightly waits for the checking gives no sign, so that has a limit.
	released, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	context.AfterFunc(released, func() { close(resume) })
	_, err = parker.ReleaseOrdered(t.Context())
	expect.OK(p, err)
	cancel()
	// Checking that has read the sequence publishes it at once, if it ever does.
	for range 50 {
		if all := p.summaries(); slices.Contains(all, "slow/sync") {
			t.Fatalf("the summaries are %v after the release", all)
		}
	}
}

func TestReleaseOrderedRemovesEverySummaryOfItsNamespaceAndNoOther(t *testing.T) {
	f := newFixture(t)
	for i := range 300 { // none of which has a sequence any more
		f.summarize(fmt.Sprint("name", i), "ours")
	}
	f.summarize("name1", "theirs")
	_, err := New(f.locks, f.rdb, TaskType(), WithPolicy(core.PolicyOrdered), WithNamespace("ours")).ReleaseOrdered(t.Context())
	expect.OK(f, err)
	if all := f.summaries(); !slices.Equal(all, []string{"theirs/name1"}) {
		t.Errorf("%d summaries are left, want only the other namespace's", len(all))
	}
}

func TestCheckingGetsPastSummariesThatAreEscapedAnotherWay(t *testing.T) {
	f := newFixture(t)
	for i := range 20 { // more than one page
		f.summarize(fmt.Sprint("a%2f", i), "theirs")
	}
	f.summarize("stale", "ours")
	New(f.locks, f.rdb, TaskType(), WithPolicy(core.PolicyOrdered), WithNamespace("ours"))
	testserver.Eventually(t, "the stale summary to go", func() bool { return !slices.Contains(f.summaries(), "ours/stale") })
}

func TestALastTaskThatIsStillDeferredCountsAsWaiting(t *testing.T) {
	p := newProducer(t)
	expect.OK(p, p.locks.Close())
	p.add("first")
	p.add("second")
	front, err := p.mw.sequencer.List(t.Context(), "sync", nil, 1)
	expect.OK(p, err)
	expect.OK(p, p.mw.sequencer.Succeed(t.Context(), front[0]))
	if names, err := p.mw.sequencer.Names(t.Context(), "", 9, true); len(names) != 1 {
		t.Errorf("the waiting names are %v, %v", names, err)
	}
}

// failingName is a real sequencer that cannot read the name "broken".
type failingName struct{ *sequencer }

func (s failingName) Names(ctx context.Context, after string, n int, waiting bool) ([]string, error) {
	names, err := s.sequencer.Names(ctx, after, n, waiting)
	return append(names, "broken"), err
}

func TestOneUnreadableNameDoesNotStopTheCheckingOfOthers(t *testing.T) {
	p := newProducer(t)
	expect.OK(p, p.locks.Close())
	p.add("first")
	p.add("second")
	expect.OK(p, asynq.NewInspectorFromRedisClient(p.rdb).DeleteTask("default", "first"))
	expect.OK(p, p.rdb.Set(t.Context(), space("").sequence("broken"), "no sorted set", 0).Err())
	locks, err := core.New(p.rdb)
	expect.OK(p, err)
	defer locks.Close()
	_, err = locks.NewParker("jobs", failingName{p.mw.sequencer})
	expect.OK(p, err)
	testserver.Eventually(t, "the second task to be woken", func() bool { return p.rdb.LLen(t.Context(), queuePrefix("default")+"pending").Val() == 1 })
}

func TestAnUnchangedSummaryIsConfirmedButNotWritten(t *testing.T) {
	p := newProducer(t)
	p.add("first", asynq.ProcessIn(time.Hour))
	p.add("second")
	seen := func() (at time.Time) {
		for s, err := range p.locks.Sequences(t.Context(), "") {
			expect.OK(p, err)
			at = s.Time
		}
		return at
	}
	stored := func() string {
		return fmt.Sprint(p.rdb.ZRangeByLex(t.Context(), summariesKey, &redis.ZRangeBy{Min: "[1 sync", Max: "+"}).Val())
	}
	testserver.Eventually(t, "the summary", func() bool { return strings.Contains(stored(), "b=1") })
	before := stored()
	for range 2 {
		last := seen()
		testserver.Eventually(t, "a confirmation", func() bool { return seen().After(last) })
	}
	expect.Equal(t, "the stored summary", stored(), before)
}
