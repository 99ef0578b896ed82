package redisstore

import (
	"context"
	"sync"
	"time"

	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/redisx"
	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/dispatch"
)

// A server that restarts empty looks new, and so waits only 0.7 s unless a client that knew
// it says otherwise. That client must get through within that time. Its own pool may not:
// after enough failures go-redis dials only once a second. So it tries with fresh clients.
const (
	// reconnectGap is the time between two tries, which may overlap.
	reconnectGap = 150 * time.Millisecond
	// reconnectTimeout bounds one try.
	reconnectTimeout = time.Second
)

// reconnect has the server checked as soon as it answers again. It gives up after a liveness
// timeout, by when the client's own holders have stopped.
func (n *node) reconnect() {
	n.history.dropPasses()
	n.module.nextAsk.postpone(0)
	records, _ := n.history.recall()
	if len(records) == 0 || n.pool() == nil || n.reconnecting.Swap(true) {
		return
	}
	// Subscriptions do not pass through proxies that shard, with a few exceptions.
	layout := oneServer
	if len(records) > 1 {
		layout = spread
	}
	go func() {
		defer n.reconnecting.Store(false)
		ctx, stop := context.WithTimeout(n.store.life, n.store.config.Dispatch.Liveness)
		defer stop()
		var tries sync.WaitGroup
		defer tries.Wait()
		for background.Sleep(ctx, reconnectGap) {
			if n.history.pass() != nil {
				stop() // an ordinary call was first
				return
			}
			tries.Go(func() {
				if n.checkAfresh(ctx, layout) {
					n.dispatcher.NoteAnswer()
					stop()
				}
			})
		}
	}()
}

// checkAfresh checks the server through a client of its own, and reports whether it answered.
func (n *node) checkAfresh(ctx context.Context, layout layout) bool {
	ctx, cancel := context.WithTimeout(ctx, reconnectTimeout)
	defer cancel()
	client := redisx.NewImpatient(n.pool(), reconnectTimeout)
	defer client.Close()
	defer context.AfterFunc(ctx, func() { _ = client.Close() })() // the only way to interrupt a read

	echo := store.Echo{Client: n.store.config.Client}
	calls := []call{{dispatch.NewCall(ctx, echo, func(store.Result, error) {}), n.keyOf(echo)}}
	attempt := batchAttempt{node: n, withBody: true, recheck: true, layout: layout}
	cmd := attempt.command(calls)
	if err := client.Process(ctx, cmd); err != nil {
		return redisx.Classify(err) == redisx.Refusal
	}
	attempt.readTrailer(cmd.Val(), calls[0].key)
	return true
}
