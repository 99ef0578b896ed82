package dedupe_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/dedupe"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestAStampedeAcrossProcessesLoadsOnce(t *testing.T) {
	t.Parallel()
	procs, src := fleet(t, 4), newSource()
	var pending []<-chan result[string]
	for range 100 {
		for _, p := range procs {
			pending = append(pending, p.start(t.Context(), src.load))
		}
	}
	testserver.Receive(t, src.began)
	src.give("v")
	wantAll(t, pending, "v")
	src.wantCalls(t, 1)
}

func TestOnlyTheCallerThatCancelsSeesACancellation(t *testing.T) {
	t.Parallel()
	procs, src := fleet(t, 2), newSource()
	type traceKey struct{}
	ctx, cancel := context.WithCancel(context.WithValue(t.Context(), traceKey{}, "trace"))
	first := procs[0].start(ctx, src.load)
	loadCtx := testserver.Receive(t, src.began)
	others := append(procs[0].join(t, 3, src.load), procs[1].join(t, 3, src.load)...)

	cancel()
	wantError(t, testserver.Receive(t, first).err, context.Canceled)
	if loadCtx.Err() != nil || loadCtx.Value(traceKey{}) != "trace" {
		t.Errorf("the loader's context has error %v and value %v", loadCtx.Err(), loadCtx.Value(traceKey{}))
	}
	src.give("v")
	wantAll(t, others, "v")
	src.wantCalls(t, 1)
}

func TestAFailedLoadFailsItsWaitersEverywhereAndNoLaterCaller(t *testing.T) {
	t.Parallel()
	procs, src := fleet(t, 3), newSource()
	local := procs[0].join(t, 1, src.load)
	testserver.Receive(t, src.began)
	local = append(local, procs[0].join(t, 10, src.load)...)
	remote := append(procs[1].join(t, 10, src.load), procs[2].join(t, 10, src.load)...)

	src.fail(errSource)
	for _, done := range local {
		wantError(t, testserver.Receive(t, done).err, dedupe.ErrLoadFailed, errSource)
	}
	for _, done := range remote {
		err := testserver.Receive(t, done).err
		wantError(t, err, dedupe.ErrLoadFailed)
		if want := "dedupe: load failed in another process: " + errSource.Error(); err.Error() != want {
			t.Errorf("got error %q, want %q", err, want)
		}
	}
	src.wantCalls(t, 1)
	wantValue(t, procs[1].get(t, gives("v")), "v")
}

func TestAFailureReachesASlowWaiterAfterTheKeyIsClaimedAgain(t *testing.T) {
	t.Parallel()
	server, src := testserver.StartRedis(t), newSource()
	proxy := testserver.NewProxy(t, server.Addr)
	loader, slow := newProcess[string](t, server.Client(t)), newProcess[string](t, proxy.Client(t))
	first := loader.start(t.Context(), src.load)
	testserver.Receive(t, src.began)
	waiter := slow.join(t, 1, src.load)[0]

	proxy.Blackhole()
	src.fail(errSource)
	wantError(t, testserver.Receive(t, first).err, errSource)
	second := loader.start(t.Context(), src.load)
	testserver.Receive(t, src.began)
	proxy.Resume()

	wantError(t, testserver.Receive(t, waiter).err, dedupe.ErrLoadFailed)
	src.give("v")
	wantValue(t, testserver.Receive(t, second), "v")
}

func TestALoaderThatNeverReturnsHangsNobody(t *testing.T) {
	t.Parallel()
	for text, crash := range map[string]func(){"panic: boom": func() { panic("boom") }, "Goexit": runtime.Goexit} {
		t.Run(text, func(t *testing.T) {
			t.Parallel()
			procs, src := fleet(t, 2), newSource()
			first := procs[0].start(t.Context(), func(ctx context.Context) (string, error) {
				defer crash()
				return src.load(ctx)
			})
			testserver.Receive(t, src.began)
			pending := append(procs[1].join(t, 2, src.load), first)
			src.give("lost")
			for _, done := range pending {
				if err := testserver.Receive(t, done).err; !errors.Is(err, dedupe.ErrLoadFailed) || !strings.Contains(err.Error(), text) {
					t.Errorf("got error %v, want a failed load with %q", err, text)
				}
			}
			wantValue(t, procs[0].get(t, gives("fresh")), "fresh")
		})
	}
}

func TestALoaderThatIgnoresItsTimeoutIsLeftBehind(t *testing.T) {
	t.Parallel()
	procs := fleet(t, 1, dedupe.WithLoadTimeout(50*time.Millisecond))
	got := procs[0].get(t, func(context.Context) (string, error) {
		<-t.Context().Done()
		return "late", nil
	})
	wantError(t, got.err, dedupe.ErrLoadFailed, context.DeadlineExceeded)
}

func TestALoaderThatAsksForItsOwnKeyFailsAtOnce(t *testing.T) {
	t.Parallel()
	p := fleet(t, 1)[0]
	got := p.get(t, func(ctx context.Context) (string, error) {
		if _, err := p.Get(ctx, "other", gives("v")); err != nil {
			t.Errorf("Get of another key: %v", err)
		}
		return p.Get(ctx, "k", gives("v"))
	})
	wantError(t, got.err, core.ErrDeadlock)
}

// loadForEver is a child process that claims "k" and never finishes.
func loadForEver(args []string) error {
	rdb := redis.NewClient(&redis.Options{Addr: args[0]})
	locks, err := core.New(rdb, core.WithLivenessTimeout(2*time.Second))
	if err != nil {
		return err
	}
	cache := dedupe.New[string](locks, rdb, "test", dedupe.WithLoadTimeout(time.Hour), dedupe.WithRedisTimeout(time.Hour))
	_, err = cache.Get(context.Background(), "k", func(ctx context.Context) (string, error) {
		fmt.Println("loading")
		<-ctx.Done()
		return "", ctx.Err()
	})
	return err
}

func TestOneProcessTakesOverFromALoaderThatWasKilled(t *testing.T) {
	t.Parallel()
	server, src := testserver.StartRedis(t), newSource()
	child := testserver.StartChild(t, "loader", server.Addr)
	child.Line(t)
	var pending []<-chan result[string]
	for range 3 {
		pending = append(pending, newProcess[string](t, server.Client(t)).join(t, 5, src.load)...)
	}
	src.wantCalls(t, 0)

	child.Kill()
	src.give("v")
	wantAll(t, pending, "v")
	src.wantCalls(t, 1)
}

func TestCloseEndsALoadAndAnotherProcessTakesOver(t *testing.T) {
	t.Parallel()
	procs, src := fleet(t, 2), newSource()
	first := procs[0].start(t.Context(), src.load)
	loadCtx := testserver.Receive(t, src.began)
	others := procs[1].join(t, 3, gives("v"))

	expect.OK(t, procs[0].locks.Close())
	wantError(t, testserver.Receive(t, first).err, core.ErrClosed)
	testserver.Receive(t, loadCtx.Done())
	wantAll(t, others, "v")

	wantValue(t, procs[0].get(t, src.load), "v")
	expect.OK(t, procs[0].Delete(t.Context(), "k"))
	wantError(t, procs[0].get(t, src.load).err, core.ErrClosed)
}

func TestEachCallerOfOneLoadGetsItsOwnCopy(t *testing.T) {
	t.Parallel()
	p := newProcess[[]int](t, testserver.StartRedis(t).Client(t))
	proceed := make(chan struct{})
	pending := p.join(t, 5, func(context.Context) ([]int, error) {
		<-proceed
		return []int{1}, nil
	})
	close(proceed)
	for _, done := range pending {
		got := testserver.Receive(t, done)
		if got.err != nil || got.value[0] != 1 {
			t.Fatalf("Get = %v, %v; want [1]", got.value, got.err)
		}
		got.value[0]++
	}
}
