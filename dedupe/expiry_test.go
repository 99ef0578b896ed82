package dedupe_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/queuedlock/qlock/dedupe"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// setExpired stores "old" under "k", as a value that is no longer fresh.
func setExpired(t *testing.T, p *process[string]) {
	t.Helper()
	writer := dedupe.New[string](p.locks, p.rdb, "test", dedupe.WithTTL(time.Nanosecond),
		dedupe.WithStaleOnError(time.Hour), dedupe.WithRedisTimeout(testserver.Timeout))
	expect.OK(t, writer.Set(t.Context(), "k", "old"))
}

func TestAValueIsLoadedAgainAfterItsTTL(t *testing.T) {
	t.Parallel()
	const ttl = 100 * time.Millisecond
	p := fleet(t, 1, dedupe.WithTTL(ttl))[0]
	began := time.Now()
	wantValue(t, p.get(t, gives("old")), "old")
	testserver.Eventually(t, "the value expires", func() bool { return p.get(t, gives("new")).value == "new" })
	if took := time.Since(began); took < ttl {
		t.Errorf("the value expired after %v, before its TTL of %v", took, ttl)
	}
}

func TestStaleValuesAreServedWhileOneCallerRefreshes(t *testing.T) {
	t.Parallel()
	procs, src := fleet(t, 3, dedupe.WithStaleWhileRefresh(time.Hour)), newSource()
	setExpired(t, procs[0])
	for i := range 30 {
		wantValue(t, procs[i%3].get(t, src.load), "old")
	}
	testserver.Receive(t, src.began)
	wantValue(t, procs[0].get(t, src.load), "old")

	src.give("new")
	for _, p := range procs {
		testserver.Eventually(t, "the refresh lands", func() bool { return p.get(t, src.load).value == "new" })
	}
	src.wantCalls(t, 1)
}

func TestAFailedRefreshKeepsTheValueAndIsRetriedAfterAPause(t *testing.T) {
	t.Parallel()
	p := fleet(t, 1, dedupe.WithStaleWhileRefresh(time.Hour))[0]
	setExpired(t, p)
	attempts := make(chan time.Time, 100)
	testserver.Eventually(t, "a second refresh", func() bool {
		wantValue(t, p.get(t, func(context.Context) (string, error) {
			attempts <- time.Now()
			return "", errSource
		}), "old")
		return len(attempts) >= 2
	})
	if first, second := <-attempts, <-attempts; second.Sub(first) < 900*time.Millisecond {
		t.Errorf("the refresh was retried after %v, want about a second", second.Sub(first))
	}
	p.wantWarning(t, "load failed")
}

func TestADeleteVoidsARefreshAndTheStaleValueWithIt(t *testing.T) {
	t.Parallel()
	p, src := fleet(t, 1, dedupe.WithStaleWhileRefresh(time.Hour), dedupe.WithStaleOnError(time.Hour))[0], newSource()
	setExpired(t, p)
	wantValue(t, p.get(t, src.load), "old")
	testserver.Receive(t, src.began)
	expect.OK(t, p.Delete(t.Context(), "k"))
	src.fail(errSource)
	wantError(t, p.get(t, fails(errSource)).err, errSource)
}

func TestAStaleValueStandsInForAFailedLoadInEveryProcess(t *testing.T) {
	t.Parallel()
	procs, src := fleet(t, 2, dedupe.WithStaleOnError(time.Hour)), newSource()
	setExpired(t, procs[0])
	first := procs[0].start(t.Context(), src.load)
	testserver.Receive(t, src.began)
	pending := append(procs[1].join(t, 3, src.load), first)
	src.fail(errSource)
	wantAll(t, pending, "old")
	src.wantCalls(t, 1)
	wantValue(t, procs[1].get(t, gives("new")), "new")
}

func TestAValuePastItsStaleWindowsIsNotServed(t *testing.T) {
	t.Parallel()
	p := fleet(t, 1, dedupe.WithStaleOnError(time.Nanosecond), dedupe.WithStaleWhileRefresh(time.Nanosecond))[0]
	setExpired(t, p)
	wantError(t, p.get(t, fails(errSource)).err, errSource)
}

func TestEarlyRefreshReplacesAValueBeforeItExpires(t *testing.T) {
	t.Parallel()
	p := fleet(t, 1, dedupe.WithTTL(time.Hour), dedupe.WithEarlyRefresh(1e15))[0]
	wantValue(t, p.get(t, gives("old")), "old")
	wantValue(t, p.get(t, gives("new")), "old")
	testserver.Eventually(t, "the refresh lands", func() bool { return p.get(t, gives("new")).value == "new" })
}

func TestJitterSpreadsExpiriesBelowTheTTL(t *testing.T) {
	t.Parallel()
	p := fleet(t, 1, dedupe.WithTTL(100*time.Hour), dedupe.WithJitter(0.2))[0]
	var ttls []time.Duration
	for i := range 100 {
		expect.OK(t, p.Set(t.Context(), strconv.Itoa(i), "v"))
		ttls = append(ttls, p.rdb.PTTL(t.Context(), "qlock:d:test:"+strconv.Itoa(i)).Val())
	}
	if least, most := slices.Min(ttls), slices.Max(ttls); least < 79*time.Hour || most > 100*time.Hour || most-least < 10*time.Hour {
		t.Errorf("TTLs run from %v to %v, want about 80h to 100h", least, most)
	}
}

func TestNotFoundIsCachedForItsOwnTTLAndReplacesAStaleValue(t *testing.T) {
	t.Parallel()
	procs := fleet(t, 2, dedupe.WithTTL(time.Hour), dedupe.WithNotFoundTTL(5*time.Minute), dedupe.WithStaleOnError(time.Hour))
	setExpired(t, procs[0])
	wantError(t, procs[0].get(t, fails(fmt.Errorf("user 7: %w", dedupe.ErrNotFound))).err, dedupe.ErrNotFound)
	wantError(t, procs[1].get(t, gives("v")).err, dedupe.ErrNotFound)
	if ttl := procs[0].rdb.PTTL(t.Context(), entryKey).Val(); ttl < 4*time.Minute || ttl > 5*time.Minute {
		t.Errorf("the entry lasts %v, want 5m", ttl)
	}
}

func TestTheObserverHearsOfHitsMissesStaleAnswersAndLoads(t *testing.T) {
	t.Parallel()
	p := fleet(t, 1, dedupe.WithStaleOnError(time.Hour))[0]
	p.get(t, gives("v"))
	p.get(t, gives("v"))
	setExpired(t, p)
	p.get(t, fails(errSource))
	p.get(t, fails(dedupe.ErrNotFound))
	want := []string{
		"test load timed=true failed=false", "test miss",
		"test hit",
		"test load timed=true failed=true", "test stale",
		"test load timed=true failed=false", "test miss",
	}
	if got := p.tally.all(); !slices.Equal(got, want) {
		t.Errorf("observed %q, want %q", got, want)
	}
}

func TestEveryKeyExpires(t *testing.T) {
	t.Parallel()
	p, src := fleet(t, 1)[0], newSource()
	expect.OK(t, p.Set(t.Context(), "set", "v"))
	for key, err := range map[string]error{"value": nil, "absent": dedupe.ErrNotFound, "failed": errSource} {
		_, got := p.Get(t.Context(), key, fails(err))
		wantError(t, got, err)
	}
	p.start(t.Context(), src.load)
	testserver.Receive(t, src.began)

	keys := p.rdb.Keys(t.Context(), "qlock:d:*").Val()
	if len(keys) != 5 {
		t.Errorf("found %q, want three answers, a note and a claim", keys)
	}
	for _, key := range keys {
		if p.rdb.PTTL(t.Context(), key).Val() == -1 {
			t.Errorf("%s never expires", key)
		}
	}
}
