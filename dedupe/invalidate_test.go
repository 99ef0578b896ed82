package dedupe_test

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/dedupe"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestALoadThatADeleteOvertookIsNotCached(t *testing.T) {
	t.Parallel()
	procs, src := fleet(t, 2), newSource()
	old := procs[0].start(t.Context(), src.load)
	testserver.Receive(t, src.began)

	expect.OK(t, procs[1].Delete(t.Context(), "k"))
	src.give("old")
	wantValue(t, testserver.Receive(t, old), "old")
	wantValue(t, procs[0].get(t, gives("new")), "new")
}

func TestAGetAfterADeleteNeitherJoinsNorWaitsForAnOlderLoad(t *testing.T) {
	t.Parallel()
	for name, caller := range map[string]int{"in the loading process": 0, "in a waiting process": 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			procs, src := fleet(t, 3, dedupe.WithLoadTimeout(time.Hour)), newSource()
			old := procs[0].start(t.Context(), src.load)
			testserver.Receive(t, src.began)
			waiter := procs[1].join(t, 1, gives("new"))

			expect.OK(t, procs[2].Delete(t.Context(), "k"))
			wantValue(t, procs[caller].get(t, gives("new")), "new")
			wantAll(t, waiter, "new")

			src.give("old")
			wantValue(t, testserver.Receive(t, old), "old")
			wantValue(t, procs[0].get(t, src.load), "new")
		})
	}
}

func TestSetBeatsALoadInProgress(t *testing.T) {
	t.Parallel()
	procs, src := fleet(t, 2), newSource()
	old := procs[0].start(t.Context(), src.load)
	testserver.Receive(t, src.began)

	expect.OK(t, procs[1].Set(t.Context(), "k", "set"))
	src.give("old")
	testserver.Receive(t, old)
	wantValue(t, procs[0].get(t, src.load), "set")
}

func TestAGetDoesNotShareAReadThatPredatesIt(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	read, proceed := make(chan struct{}), make(chan struct{})
	rdb := server.Client(t)
	pause := sync.OnceFunc(func() { close(read); <-proceed })
	rdb.AddHook(after(func(cmd redis.Cmder) {
		if cmd.Name() == "get" {
			pause()
		}
	}))
	reader, writer := newProcess[string](t, rdb), newProcess[string](t, server.Client(t))
	expect.OK(t, writer.Set(t.Context(), "k", "old"))
	early := reader.start(t.Context(), gives("new"))
	testserver.Receive(t, read)

	expect.OK(t, writer.Delete(t.Context(), "k"))
	ctx := &watchedContext{Context: t.Context()}
	late := reader.start(ctx, gives("new"))
	testserver.Eventually(t, "the later caller waits for a read", func() bool { return ctx.waits.Load() > 0 })
	close(proceed)
	wantValue(t, testserver.Receive(t, early), "old")
	wantValue(t, testserver.Receive(t, late), "new")
}

func TestNoGetSeesAVersionFromBeforeTheLastDelete(t *testing.T) {
	t.Parallel()
	procs := fleet(t, 3, dedupe.WithTTL(3*time.Millisecond), dedupe.WithStaleWhileRefresh(time.Hour))
	var version, deleted, gets atomic.Int64
	load := func(context.Context) (string, error) {
		defer time.Sleep(time.Millisecond) // leaves room for a Delete
		return strconv.FormatInt(version.Load(), 10), nil
	}
	ctx, stop := context.WithCancel(t.Context())
	var readers sync.WaitGroup
	defer readers.Wait()
	defer stop()
	for i := range 9 {
		readers.Go(func() {
			for ctx.Err() == nil {
				least := deleted.Load()
				value, err := procs[i%3].Get(t.Context(), "k", load)
				if got, _ := strconv.ParseInt(value, 10, 64); err != nil || got < least {
					t.Errorf("Get = %q, %v after the Delete for version %d", value, err, least)
				}
				gets.Add(1)
			}
		})
	}
	for i := range 200 {
		before := gets.Load()
		next := version.Add(1)
		expect.OK(t, procs[i%3].Delete(t.Context(), "k"))
		deleted.Store(next)
		testserver.Eventually(t, "the readers go on", func() bool { return gets.Load() > before+int64(i%20) })
	}
}

func TestAKeyThatKeepsBeingDeletedStarvesNoWaiter(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	rival, rdb := newProcess[string](t, server.Client(t)), server.Client(t)
	// Each time the waiter has read the key, the rival deletes it and claims it anew.
	var mu sync.Mutex
	src := newSource()
	rdb.AddHook(after(func(cmd redis.Cmder) {
		if cmd.Name() != "get" || cmd.Args()[1] != entryKey {
			return
		}
		mu.Lock()
		defer mu.Unlock()
		if err := rival.Delete(t.Context(), "k"); err != nil {
			return
		}
		src.give("voided")
		src = newSource()
		rival.start(t.Context(), src.load)
		select {
		case <-src.began:
		case <-t.Context().Done():
		}
	}))
	wantValue(t, newProcess[string](t, rdb).get(t, gives("own")), "own")
}

func TestAClaimWhoseReplyIsLostIsNotSentAgain(t *testing.T) {
	t.Parallel()
	server, src := testserver.StartRedis(t), newSource()
	proxy := testserver.NewProxy(t, server.Addr)
	rdb := proxy.Client(t)
	var lost atomic.Int32
	rdb.AddHook(after(func(cmd redis.Cmder) {
		if cmd.Name() == "eval" && cmd.Args()[3] == entryKey && cmd.Err() != nil {
			lost.Add(1)
		}
	}))
	p := newProcess[string](t, rdb)
	proxy.CutAfter("Replaces an entry")
	src.give("v")
	wantValue(t, p.get(t, src.load), "v")
	wantValue(t, p.get(t, src.load), "v")
	src.wantCalls(t, 1)
	if proxy.CutPending() || lost.Load() != 1 {
		t.Errorf("cut pending: %t; %d claims came back failed, want 1", proxy.CutPending(), lost.Load())
	}
}

func TestAWriteWhoseReplyIsLostStillStoresTheValue(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	proxy := testserver.NewProxy(t, server.Addr)
	p := newProcess[string](t, proxy.Client(t))
	proxy.CutAfter("precious")
	wantValue(t, p.get(t, gives("precious")), "precious")
	if raw := server.Client(t).Get(t.Context(), entryKey).Val(); proxy.CutPending() || !strings.HasSuffix(strings.TrimSpace(raw), `"precious"`) {
		t.Errorf("cut pending: %t; Redis holds %q", proxy.CutPending(), raw)
	}
}

// after is a go-redis hook that runs once a command has its reply.
type after func(redis.Cmder)

func (after) DialHook(next redis.DialHook) redis.DialHook { return next }

func (fn after) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		err := next(ctx, cmds)
		for _, cmd := range cmds {
			fn(cmd)
		}
		return err
	}
}

func (fn after) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		err := next(ctx, cmd)
		cmd.SetErr(err)
		fn(cmd)
		return err
	}
}
