package dedupe_test

import (
	"context"
	"fmt"
	"math"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/dedupe"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestAHitIsOneGET(t *testing.T) {
	t.Parallel()
	rdb := testserver.StartRedis(t).Client(t)
	var sent tally
	rdb.AddHook(after(func(cmd redis.Cmder) { sent.add(cmd.Name()) }))
	p := newProcess[string](t, rdb)
	expect.OK(t, p.Set(t.Context(), "k", "v"))
	before := len(sent.all())
	wantValue(t, p.get(t, fails(errSource)), "v")
	if got := sent.all()[before:]; len(got) != 1 || got[0] != "get" {
		t.Errorf("a hit sent %q", got)
	}
}

func TestZeroValuesAndNilAreCached(t *testing.T) {
	t.Parallel()
	wantCached(t, 0, 1)
	wantCached(t, nil, new(7))
	wantCached(t, "", "other", dedupe.WithCodec(textCodec{})) // a body of no bytes
}

func wantCached[T comparable](t *testing.T, first, second T, opts ...dedupe.Option) {
	t.Helper()
	p := newProcess[T](t, testserver.StartRedis(t).Client(t), opts...)
	wantValue(t, p.get(t, gives(first)), first)
	wantValue(t, p.get(t, gives(second)), first)
}

func TestACodecsBytesAreStoredAsTheyAre(t *testing.T) {
	t.Parallel()
	const value = "\x00\xff\r\n"
	p := fleet(t, 1, dedupe.WithCodec(textCodec{}))[0]
	wantValue(t, p.get(t, gives(value)), value)
	if raw := p.rdb.Get(t.Context(), entryKey).Val(); len(raw) != 42+len(value) || raw[:2] != "\x01\x01" || raw[42:] != value {
		t.Errorf("Redis holds %q, want a 42-byte header and %q", raw, value)
	}
}

func TestAnEntryThatDoesNotDecodeIsAMissAndIsReplaced(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string][]any{
		"other text":    {"set", entryKey, "junk"},
		"short header":  {"set", entryKey, "\x01\x01"},
		"later version": {"setrange", entryKey, 0, "\x02"},
		"unknown kind":  {"setrange", entryKey, 1, "\x7f"},
		"damaged body":  {"append", entryKey, "}"},
		"other type":    {"eval", "redis.call('del', KEYS[1]) return redis.call('lpush', KEYS[1], 'x')", 1, entryKey},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := fleet(t, 1)[0]
			expect.OK(t, p.Set(t.Context(), "k", "old"))
			expect.OK(t, p.rdb.Do(t.Context(), damage...).Err())
			wantValue(t, p.get(t, gives("new")), "new")
			wantValue(t, p.get(t, fails(errSource)), "new")
			p.wantWarning(t, "does not decode")
		})
	}
}

func TestAnOversizedValueIsReturnedButNotStored(t *testing.T) {
	t.Parallel()
	big := strings.Repeat("x", 100)
	procs, src := fleet(t, 3, dedupe.WithMaxSize(50)), newSource()
	first := procs[0].start(t.Context(), src.load)
	testserver.Receive(t, src.began)
	// The other processes load side by side: neither returns until both have begun.
	var both sync.WaitGroup
	both.Add(2)
	together := func(context.Context) (string, error) {
		both.Done()
		both.Wait()
		return big, nil
	}
	pending := append(procs[1].join(t, 1, together), procs[2].join(t, 1, together)[0], first)
	src.give(big)
	wantAll(t, pending, big)
	procs[0].wantWarning(t, "not stored")
	wantValue(t, procs[0].get(t, gives("small")), "small")
}

func TestAValueThatDoesNotEncodeIsReturnedButNotStored(t *testing.T) {
	t.Parallel()
	p := newProcess[float64](t, testserver.StartRedis(t).Client(t))
	wantValue(t, p.get(t, gives(math.Inf(1))), math.Inf(1))
	p.wantWarning(t, "not stored")
	wantValue(t, p.get(t, gives(1.5)), 1.5)
}

func TestASetThatIsRefusedDoesNotLeaveTheOldValue(t *testing.T) {
	t.Parallel()
	p := fleet(t, 1, dedupe.WithMaxSize(50))[0]
	expect.OK(t, p.Set(t.Context(), "k", "old"))
	wantError(t, p.Set(t.Context(), "k", strings.Repeat("x", 100)), core.ErrInvalid)
	wantValue(t, p.get(t, gives("new")), "new")
}

func TestNamesAndKeysCannotRunTogether(t *testing.T) {
	t.Parallel()
	p := fleet(t, 1)[0]
	long := strings.Repeat("/", 256)
	for _, id := range [][2]string{{"a", "b:c"}, {"a:b", "c"}, {"a%3Ab", "c"}, {long, strings.Repeat("k", 5000)}} {
		cache := dedupe.New[[2]string](p.locks, p.rdb, id[0], dedupe.WithRedisTimeout(testserver.Timeout))
		for _, load := range [][2]string{id, {"not", "cached"}} {
			if got, err := cache.Get(t.Context(), id[1], gives(load)); err != nil || got != id {
				t.Errorf("Get = %.20q, %v; want %.20q", got, err, id)
			}
		}
	}
}

func TestBadCallsAreRefused(t *testing.T) {
	t.Parallel()
	p := fleet(t, 1)[0]
	_, err := p.Get(t.Context(), "", gives("v"))
	wantError(t, err, core.ErrInvalid)
	wantError(t, p.get(t, nil).err, core.ErrInvalid)
	wantError(t, p.Set(t.Context(), "", "v"), core.ErrInvalid)
	wantError(t, p.Delete(t.Context(), ""), core.ErrInvalid)
}

func TestNewPanicsAndNamesTheCause(t *testing.T) {
	t.Parallel()
	p := fleet(t, 1)[0]
	ring := redis.NewRing(&redis.RingOptions{})
	defer func() { expect.OK(t, ring.Close()) }()
	with := func(opt dedupe.Option) func() { return func() { dedupe.New[int](p.locks, p.rdb, "n", opt) } }
	for cause, build := range map[string]func(){
		"locks is nil":          func() { dedupe.New[int](nil, p.rdb, "n") },
		"rdb is nil":            func() { dedupe.New[int](p.locks, nil, "n") },
		"Ring":                  func() { dedupe.New[int](p.locks, ring, "n") },
		"moves keys":            func() { dedupe.New[int](p.locks, wrappedClient{ring}, "n") },
		"name has 0 bytes":      func() { dedupe.New[int](p.locks, p.rdb, "") },
		"option is nil":         with(nil),
		"WithTTL":               with(dedupe.WithTTL(0)),
		"WithNotFoundTTL":       with(dedupe.WithNotFoundTTL(0)),
		"WithStaleWhileRefresh": with(dedupe.WithStaleWhileRefresh(-1)),
		"WithStaleOnError":      with(dedupe.WithStaleOnError(-1)),
		"WithEarlyRefresh":      with(dedupe.WithEarlyRefresh(math.NaN())),
		"WithJitter":            with(dedupe.WithJitter(1)),
		"WithLoadTimeout":       with(dedupe.WithLoadTimeout(0)),
		"WithRedisTimeout":      with(dedupe.WithRedisTimeout(0)),
		"WithMaxSize":           with(dedupe.WithMaxSize(0)),
		"WithLocal":             with(dedupe.WithLocal(0, time.Second)),
		"WithObserver":          with(dedupe.WithObserver(nil)),
		"not a Codec[int]":      with(dedupe.WithCodec(textCodec{})),
	} {
		func() {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, cause) {
					t.Errorf("got panic %q, want one with %q", got, cause)
				}
			}()
			build()
		}()
	}
}
