package redisstore

import (
	"context"
	"strings"

	"github.com/queuedlock/qlock/internal/redisx"
	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/redisstore/wire"
)

// SubmitHere implements [store.Store]. A call that has nothing to be batched with is
// made on the caller's goroutine, which saves two switches between goroutines. Whatever
// goes wrong with that, the dispatcher takes the call over, and it alone knows how to
// retry, when to fail, and what to tell the breaker.
func (s *Store) SubmitHere(ctx context.Context, op store.Op, done func(store.Result, error)) store.Pending {
	n := s.route(op)
	c := n.newCall(ctx, op, done)
	// At least every tenth of a second a call goes the usual way, to carry an echo.
	if s.config.Replicas > 0 || !n.dispatcher.IsIdle() || !n.subscriber.isProven() {
		return n.dispatcher.Submit(c)
	}
	conn := s.direct.Take(ctx)
	if conn == nil {
		return n.dispatcher.Submit(c)
	}
	attempt, calls := batchAttempt{node: n, byModule: n.module.inUse.Load()}, []call{{c, s.keys.of(op)}}
	cmd := attempt.command(calls)
	if err := conn.Process(ctx, cmd); err != nil || strings.Count(cmd.Val(), wire.Separator) != 1 {
		c.Replayed = !redisx.IsReply(err)
		n.noteFailure(cmd, err)
	} else if declined := attempt.deliver(calls, cmd.Val(), nil); len(declined) == 0 {
		return store.Sent{}
	}
	return n.dispatcher.Submit(c)
}
