package redisstore

import (
	"context"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/internal/redisx"
	"github.com/queuedlock/qlock/internal/store"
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
	attempt, calls := batchAttempt{node: n}, []call{{c, s.keys.of(op)}}
	var cmd *redis.StringCmd
	if !s.direct.Try(ctx, func() redis.Cmder { cmd = attempt.command(calls); return cmd }) {
		return n.dispatcher.Submit(c)
	}
	reply, err := cmd.Result()
	if err == nil && strings.Count(reply, separator) == 1 {
		attempt.deliver(calls, reply, nil)
		return store.Sent{}
	}
	c.Replayed = !redisx.IsReply(err)
	return n.dispatcher.Submit(c)
}
