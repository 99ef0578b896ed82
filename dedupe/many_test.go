package dedupe_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/dedupe"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/sqltest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// pages is a loader of many keys that notes its calls. It has every key but "absent".
type pages struct {
	mu    sync.Mutex
	calls [][]string
}

func (p *pages) load(_ context.Context, missing []string) (map[string]string, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.calls = append(p.calls, slices.Clone(missing))
	values := valuesOf(missing...)
	delete(values, "absent")
	values["unasked"] = "x"
	return values, nil
}

func (p *pages) wantCalls(t *testing.T, want string) {
	t.Helper()
	p.mu.Lock()
	defer p.mu.Unlock()
	if got := fmt.Sprint(p.calls); got != want {
		t.Errorf("the loader was called with %s, want %s", got, want)
	}
}

func valuesOf(keys ...string) map[string]string {
	values := map[string]string{}
	for _, key := range keys {
		values[key] = "value of " + key
	}
	return values
}

type manyLoader = func(context.Context, []string) (map[string]string, error)

type manyGetter interface {
	GetMany(context.Context, []string, manyLoader) (map[string]string, error)
}

// wantMany expects every key but "absent". It may be called from any goroutine.
func wantMany(ctx context.Context, t *testing.T, cache manyGetter, load manyLoader, keys ...string) {
	t.Helper()
	want := valuesOf(keys...)
	delete(want, "absent")
	if got, err := cache.GetMany(ctx, keys, load); err != nil || !maps.Equal(got, want) {
		t.Errorf("GetMany(%q) = %v, %v", keys, got, err)
	}
}

func numbers(from, to int) (keys []string) {
	for i := from; i < to; i++ {
		keys = append(keys, strconv.Itoa(i))
	}
	return keys
}

// onEachStore runs test on a server, a cluster, each database, and in memory.
func onEachStore(t *testing.T, test func(*testing.T, *dedupe.Cache[string])) {
	t.Parallel()
	t.Run("server", func(t *testing.T) { test(t, fleet(t, 1)[0].Cache) })
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		_, connect := startCluster(t)
		test(t, newProcess[string](t, connect(false)).Cache)
	})
	t.Run("sql", func(t *testing.T) {
		sqltest.Each(t, sqltest.Databases, func(t *testing.T, db sqltest.Database) { test(t, sqlFleet(t, db, 1)[0].Cache) })
	})
	t.Run("memory", func(t *testing.T) {
		locks := core.NewInMemory(core.WithDefaults(core.WithWait(0), core.WithRate(1, time.Hour))) // which the cache must not take
		defer locks.Close()
		test(t, dedupe.NewInMemory[string](locks, "test"))
	})
}

func TestGetManyLoadsWhatIsMissingInOneCallAndGroupsAreApart(t *testing.T) {
	onEachStore(t, func(t *testing.T, cache *dedupe.Cache[string]) {
		ctx, source := t.Context(), &pages{}
		expect.OK(t, cache.Set(ctx, "b", "value of b"))
		for range 2 {
			wantMany(ctx, t, cache, source.load, "a", "b", "absent", "a", "c")
		}
		wantMany(ctx, t, cache, source.load)
		_, err := cache.Get(ctx, "absent", gives("v"))
		wantError(t, err, dedupe.ErrNotFound)
		source.wantCalls(t, "[[a absent c]]")

		ours, theirs, source := cache.Group("tenant/1"), cache.Group("tenant"), &pages{}
		expect.OK(t, ours.Set(ctx, "b", "value of b"))
		readBoth := func() {
			wantMany(ctx, t, ours, source.load, "a", "b")
			wantMany(ctx, t, theirs, source.load, "a", "c")
		}
		readBoth()
		expect.OK(t, ours.DeleteAll(ctx))
		expect.OK(t, theirs.Delete(ctx, "c"))
		readBoth()
		readBoth()
		wantMany(ctx, t, cache, source.load, "a", "b")
		source.wantCalls(t, "[[a] [a c] [a b] [c]]")

		_, err = cache.Group("").Get(ctx, "a", gives("v"))
		wantError(t, err, core.ErrInvalid)
		for _, keys := range [][]string{{"a", ""}, numbers(0, 10_001)} {
			_, err = cache.GetMany(ctx, keys, source.load)
			wantError(t, err, core.ErrInvalid)
		}
	})
}

func TestALoaderChoosesItsTTLs(t *testing.T) {
	onEachStore(t, func(t *testing.T, cache *dedupe.Cache[string]) {
		source := &pages{}
		wantMany(t.Context(), t, cache, func(ctx context.Context, missing []string) (map[string]string, error) {
			dedupe.SetTTL(ctx, time.Hour, "long")
			dedupe.SetTTL(ctx, 0, "never")
			dedupe.SetTTL(ctx, time.Millisecond)
			return valuesOf(missing...), nil
		}, "long", "never", "short")
		time.Sleep(2 * time.Millisecond)
		wantMany(t.Context(), t, cache, source.load, "long", "never", "short")
		source.wantCalls(t, "[[never short]]")
	})
}

func TestAWarmGetManyIsOneCommandAndSoIsAGroupsDeletion(t *testing.T) {
	t.Parallel()
	// On the same server, the lock client's background commands would count as the cache's.
	var locked atomic.Int32
	locks := core.NewInMemory(core.WithObserver(core.ObserverFunc(func(_ context.Context, e core.Event) {
		if e.Kind == core.EventAcquired {
			locked.Add(1)
		}
	})))
	defer locks.Close()
	server, source := testserver.StartRedis(t), &pages{}
	p := dedupe.New[string](locks, server.Client(t), "test", dedupe.WithRedisTimeout(testserver.Timeout))
	for i, cache := range []manyGetter{p, p.Group("g")} {
		wantMany(t.Context(), t, cache, source.load, numbers(0, 200)...)
		server.Do(t, "config", "resetstat")
		wantMany(t.Context(), t, cache, source.load, numbers(0, 200)...)
		if n := locked.Swap(0); n != 1 {
			t.Errorf("read %d and the load before it took %d locks", i, n)
		}
		if mgets, others := server.Count(t, "cmdstat_mget"), server.Count(t, "cmdstat_get")+server.Count(t, "cmdstat_eval"); mgets != 1 || others != 0 {
			t.Errorf("read %d took %d MGETs and %d other commands", i, mgets, others)
		}
	}
	expect.OK(t, p.Group("g").DeleteAll(t.Context()))
	if n := server.Count(t, "cmdstat_del"); n != 1 {
		t.Errorf("deleting the group took %d DELs", n)
	}
}

func TestOverlappingSetsLoadEachKeyOnceAcrossProcesses(t *testing.T) {
	t.Parallel()
	procs, source := fleet(t, 4), &pages{}
	var callers sync.WaitGroup
	for i := range 24 {
		keys := numbers(3*i, 3*i+30)
		rand.New(rand.NewPCG(1, uint64(i))).Shuffle(len(keys), func(a, b int) { keys[a], keys[b] = keys[b], keys[a] })
		callers.Go(func() { wantMany(t.Context(), t, procs[i%4], source.load, keys...) })
	}
	callers.Wait()
	if loaded := slices.Concat(source.calls...); len(loaded) != 3*23+30 || len(source.calls) > 24 {
		t.Errorf("%d calls loaded %d keys", len(source.calls), len(loaded))
	}
}

func TestLoadersThatReadEachOthersKeysAndTheirOwnDoNotDeadlock(t *testing.T) {
	t.Parallel()
	procs, plain := fleet(t, 2, dedupe.WithLoadTimeout(testserver.Timeout)), &pages{}
	var callers, loading sync.WaitGroup
	loading.Add(2)
	for i, p := range procs {
		own, other := numbers(2*i, 2*i+2), numbers(2-2*i, 4-2*i)
		callers.Go(func() {
			wantMany(t.Context(), t, p, func(ctx context.Context, missing []string) (map[string]string, error) {
				loading.Done()
				loading.Wait()
				wantMany(ctx, t, p, plain.load, append(other, own[0])...)
				if _, err := p.GetMany(ctx, own, plain.load); !errors.Is(err, core.ErrDeadlock) {
					t.Errorf("a loader that asked for all of its own keys got %v", err)
				}
				return valuesOf(missing...), nil
			}, own...)
		})
	}
	callers.Wait()
}

func TestTheWaitersOfABatchShareItsFailureAndTakeOverTogether(t *testing.T) {
	t.Parallel()
	for _, dies := range []bool{false, true} {
		procs, gate, source := fleet(t, 2), newSource(), &pages{}
		expect.OK(t, procs[0].Set(t.Context(), "warm", "value of warm"))
		go func() {
			_, _ = procs[0].GetMany(t.Context(), []string{"a", "b"}, func(ctx context.Context, _ []string) (map[string]string, error) {
				_, err := gate.load(ctx)
				return nil, err
			})
		}()
		testserver.Receive(t, gate.began)
		waiter := make(chan result[map[string]string], 1)
		go func() {
			values, err := procs[1].GetMany(t.Context(), []string{"a", "b", "warm"}, source.load)
			waiter <- result[map[string]string]{values, err}
		}()
		testserver.Eventually(t, "one request waits for the load", func() bool {
			for lock := range procs[1].locks.Locks(t.Context(), "") {
				return lock.Waiting == 1
			}
			return false
		})
		want, calls := valuesOf("warm"), "[]"
		if dies {
			expect.OK(t, procs[0].locks.Close())
			want, calls = valuesOf("a", "b", "warm"), "[[a b]]"
		} else {
			gate.fail(fmt.Errorf("one row: %w", dedupe.ErrNotFound))
		}
		if got := testserver.Receive(t, waiter); !maps.Equal(got.value, want) || errors.Is(got.err, dedupe.ErrLoadFailed) == dies {
			t.Errorf("the waiter got %v", got)
		}
		source.wantCalls(t, calls)
	}
}

func TestGetManyAnswersWithoutRedis(t *testing.T) {
	t.Parallel()
	server, source := testserver.StartRedis(t), &pages{}
	p := newProcess[string](t, server.Client(t), dedupe.WithRedisTimeout(100*time.Millisecond))
	server.Freeze()
	defer server.Thaw()
	wantMany(t.Context(), t, p, source.load, "a", "b")
	wantMany(t.Context(), t, p.Group("g"), source.load, "a", "absent")
	source.wantCalls(t, "[[a b] [a absent]]")
	wantError(t, p.Group("g").DeleteAll(t.Context()), core.ErrUnavailable)
}

// With a local tier the promise holds only within one Cache, so that case has one process.
func TestNoGetManySeesAVersionFromBeforeTheLastDeleteOfItsKeyOrGroup(t *testing.T) {
	t.Parallel()
	short := []dedupe.Option{dedupe.WithTTL(20 * time.Millisecond), dedupe.WithStaleWhileRefresh(time.Hour)}
	t.Run("three processes", func(t *testing.T) { checkDeletes(t, fleet(t, 3, short...)) })
	t.Run("a local tier", func(t *testing.T) { checkDeletes(t, fleet(t, 1, dedupe.WithLocal(100, time.Hour))) })
	t.Run("sql", func(t *testing.T) {
		sqltest.Each(t, sqltest.Databases, func(t *testing.T, db sqltest.Database) { checkDeletes(t, sqlFleet(t, db, 3, short...)) })
	})
}

func checkDeletes(t *testing.T, procs []*process[string]) {
	const keys, readers = 6, 6
	var version, gets atomic.Int64
	var deleted [2][keys]atomic.Int64 // outside the group, and in it
	load := func(_ context.Context, missing []string) (map[string]string, error) {
		defer time.Sleep(time.Millisecond) // leaves room for a Delete
		values, now := map[string]string{}, strconv.FormatInt(version.Load(), 10)
		for _, key := range missing {
			values[key] = now
		}
		return values, nil
	}
	ctx, stop := context.WithCancel(t.Context())
	var reading sync.WaitGroup
	defer reading.Wait()
	defer stop()
	for i := range readers {
		reading.Go(func() {
			for random, p := rand.New(rand.NewPCG(2, uint64(i))), procs[i%len(procs)]; ctx.Err() == nil; gets.Add(1) {
				where, least := random.IntN(2), map[string]int64{}
				for _, key := range random.Perm(keys)[:1+random.IntN(keys)] {
					least[strconv.Itoa(key)] = deleted[where][key].Load()
				}
				values, err := []manyGetter{p, p.Group("g")}[where].GetMany(t.Context(), slices.Sorted(maps.Keys(least)), load)
				for key := range least {
					if got, _ := strconv.ParseInt(values[key], 10, 64); err != nil || got < least[key] {
						t.Errorf("key %s in place %d has version %d, %v after the Delete for %d", key, where, got, err, least[key])
					}
				}
				runtime.Gosched() // local hits never block
			}
		})
	}
	random := rand.New(rand.NewPCG(3, 0))
	for range 150 {
		p, key, next, before := procs[random.IntN(len(procs))], random.IntN(keys), version.Add(1), gets.Load()
		switch random.IntN(3) {
		case 0:
			expect.OK(t, p.Delete(ctx, strconv.Itoa(key)))
			deleted[0][key].Store(next)
		case 1:
			expect.OK(t, p.Group("g").Delete(ctx, strconv.Itoa(key)))
			deleted[1][key].Store(next)
		default:
			expect.OK(t, p.Group("g").DeleteAll(ctx))
			for key := range keys {
				deleted[1][key].Store(next)
			}
		}
		pause := random.Int64N(8)
		testserver.Eventually(t, "the readers go on", func() bool { return gets.Load() >= before+pause })
	}
}

func TestCachesInMemoryAreApartWhateverTheirNames(t *testing.T) {
	t.Parallel()
	locks := core.NewInMemory()
	defer locks.Close()
	outer, inner := dedupe.NewInMemory[string](locks, "users"), dedupe.NewInMemory[string](locks, "users")
	got, err := outer.Get(t.Context(), "k", func(ctx context.Context) (string, error) { return inner.Get(ctx, "k", gives("loaded")) })
	wantValue(t, result[string]{value: got, err: err}, "loaded")
}
