package redisstore

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/internal/redisx"
	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/dispatch"
)

// In an outage, callers may run without locks that other clients hold. But a client that asks
// another service for its password fails or hangs in the same way when only that service is
// down. So for a client with such hooks, a connection without them has to confirm an outage.

const (
	// probeTimeout is how long a server has to answer that connection.
	probeTimeout = 500 * time.Millisecond
	// probeLife is how long the result stands, so that an open breaker still spares the server.
	probeLife = 250 * time.Millisecond
)

// probe is the latest try at a bare connection to a node.
type probe struct {
	mu       sync.Mutex
	expiry   time.Time
	answered bool
}

// newCall is [dispatch.NewCall], with a second opinion on an outage that a request for a lock meets.
func (n *node) newCall(ctx context.Context, op store.Op, done func(store.Result, error)) *dispatch.Call {
	if _, isAcquire := op.(store.Acquire); !isAcquire || !n.store.hasConnectHooks {
		return dispatch.NewCall(ctx, op, done)
	}
	return dispatch.NewCall(ctx, op, func(result store.Result, err error) {
		_, reported := errors.AsType[reportedError](err)
		if reported || !errors.Is(err, store.ErrUnavailable) || errors.Is(err, store.ErrRefused) {
			done(result, err)
			return
		}
		go func() { // the batch's worker must not block
			// The node may have been a cluster's stand-in.
			if n.store.route(op).answersBare() {
				err = fmt.Errorf("%w: %w", store.TransientError("Redis answers, so a hook that signs in to it may have failed"), err)
				result.Replayed = true // unlike other refusals it may have been applied, and needs a withdrawal
			}
			done(result, err)
		}()
	})
}

// answersBare reports whether the node answers a connection for which no hook runs.
func (n *node) answersBare() bool {
	n.probe.mu.Lock()
	defer n.probe.mu.Unlock()
	if time.Now().Before(n.probe.expiry) {
		return n.probe.answered
	}
	var servers []*redis.Options
	if n.isStandIn() {
		servers = redisx.Seeds(n.store.target.Cluster)
	} else {
		servers = append(servers, n.pool().Options())
	}
	ctx, cancel := context.WithTimeout(n.store.life, probeTimeout)
	defer cancel()
	answers := make(chan bool, len(servers))
	for _, server := range servers {
		go func() { answers <- redisx.Answers(ctx, server) }()
	}
	answered := false
	for left := len(servers); left > 0 && !answered && ctx.Err() == nil; left-- {
		select {
		case answered = <-answers:
		case <-ctx.Done(): // a TLS dial does not heed it
		}
	}
	n.probe.answered, n.probe.expiry = answered, time.Now().Add(probeLife)
	return answered
}
