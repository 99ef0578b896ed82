package redisstore

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/queuedlock/qlock/internal/logging"
	"github.com/queuedlock/qlock/internal/store"
)

const (
	// echoGap is the least time between two echoes.
	echoGap = 100 * time.Millisecond
	// echoPatience is how long after its reply an echo may arrive.
	echoPatience = 500 * time.Millisecond
	// A failed subscription is tried again after a pause between these.
	minResubscribe, maxResubscribe = 50 * time.Millisecond, 500 * time.Millisecond
	// deniedResubscribe is the pause once Pub/Sub looks forbidden.
	deniedResubscribe = 10 * time.Second
	// silentLimit is how many subscriptions in a row must hear nothing, while
	// commands work, before Pub/Sub looks forbidden.
	silentLimit = 3
)

var errNoEcho = errors.New("a test message did not arrive")

// ear keeps the subscription on which a node's notices arrive.
//
// A subscription can look healthy and be deaf: it may be on a demoted primary
// or a dead link, or publishing may be forbidden. So batches now and then carry
// an echo, which takes the way of a notice, and only its arrival counts.
type ear struct {
	node    *node
	hearing atomic.Bool
	start   sync.Once

	mu        sync.Mutex
	drop      context.CancelCauseFunc // ends the subscription; nil without one
	nextEcho  time.Time
	lastHeard time.Time
	tag       string
	tagUntil  time.Time
}

// probe returns an echo to send along with a batch, if one is due. The first
// batch also starts the subscription.
func (e *ear) probe(key string) *call {
	if e.node.cluster != nil && e.node.primary.Load() == nil {
		return nil
	}
	e.start.Do(func() { go e.run() })
	e.mu.Lock()
	defer e.mu.Unlock()
	sent, drop := time.Now(), e.drop
	if drop == nil || sent.Before(e.nextEcho) {
		return nil
	}
	e.nextEcho = sent.Add(echoGap)
	return e.echo(key, func(_ store.Result, err error) {
		if err != nil {
			e.doubt()
			return
		}
		time.AfterFunc(echoPatience, func() {
			e.mu.Lock()
			defer e.mu.Unlock()
			if e.lastHeard.Before(sent) {
				drop(errNoEcho)
			}
		})
	})
}

func (e *ear) echo(key string, done func(store.Result, error)) *call {
	return &call{ctx: context.Background(), op: &store.Op{Kind: echo, ID: e.node.Client}, key: key, done: done}
}

// doubt has the next batch carry an echo.
func (e *ear) doubt() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.nextEcho = time.Time{}
}

// resubscribe ends the subscription, so that the next has the current channels.
func (e *ear) resubscribe() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.drop != nil {
		e.drop(nil)
	}
}

// shardTag is the node's hash tag in a cluster. Slots move, so it is looked up
// again every second.
func (e *ear) shardTag() string {
	if e.node.primary.Load() == nil {
		return ""
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if now := time.Now(); now.After(e.tagUntil) {
		tag := e.node.tagOf(e.node.primary.Load())
		if tag != e.tag && e.drop != nil {
			e.drop(nil)
		}
		e.tag, e.tagUntil = tag, now.Add(time.Second)
	}
	return e.tag
}

// run subscribes again and again until the store is closed.
func (e *ear) run() {
	n := e.node
	pause, silent := minResubscribe, 0
	for n.life.Err() == nil {
		err := e.listen()
		if e.hearing.Swap(false) {
			n.Listener.Resync() // waiters learn from the replies that they must poll
			pause, silent = minResubscribe, 0
		} else if errors.Is(err, errNoEcho) || errors.Is(err, io.EOF) && n.answered.Swap(false) {
			// Some proxies hang up on a command that they do not know.
			silent++
		}
		wait := pause
		pause = min(2*pause, maxResubscribe)
		if silent >= silentLimit || denied(err) {
			wait = deniedResubscribe
			n.warnDeaf.Do(func() {
				logging.Misconfigured(n.Logger, "Pub/Sub is not available, so waiters poll", zap.String("node", n.name), zap.Error(err))
			})
		}
		select {
		case <-time.After(wait):
		case <-n.life.Done():
		}
		if n.primary.Load() != nil && e.shardTag() == "" {
			n.retire()
			return
		}
	}
}

func denied(err error) bool {
	return redis.HasErrorPrefix(err, "NOPERM") || redis.HasErrorPrefix(err, "unknown command")
}

// listen holds one subscription until it fails or is dropped.
func (e *ear) listen() error {
	ctx, drop := context.WithCancelCause(e.node.life)
	tag := e.shardTag()
	e.setDrop(drop)
	defer e.setDrop(nil)

	// The driver can be stuck for seconds on a dead link, and the next
	// subscription must not wait for that.
	sub := e.node.direct().Subscribe(ctx)
	context.AfterFunc(ctx, func() { _ = sub.Close() }) // the only way to interrupt Receive
	go func() { drop(e.receive(ctx, sub, tag)) }()
	<-ctx.Done()
	return context.Cause(ctx)
}

func (e *ear) receive(ctx context.Context, sub *redis.PubSub, tag string) error {
	n := e.node
	shardChannel := n.keys.channel(n.Client) + tag
	err := sub.Subscribe(ctx, n.channels()...)
	if err == nil && tag != "" {
		err = sub.SSubscribe(ctx, shardChannel)
	}
	// Without the shard channel the plain one still works.
	for confirmed := false; err == nil || confirmed && denied(err); {
		var received any
		if received, err = sub.Receive(ctx); ctx.Err() != nil {
			break
		}
		switch m := received.(type) {
		case *redis.Message:
			e.hear(m.Payload)
		case *redis.Subscription:
			if m.Kind == "sunsubscribe" {
				n.reroute()
				return errors.New("the shard channel's slot moved")
			}
			if !confirmed {
				confirmed = true
				n.calls.push(e.echo(shardChannel, func(store.Result, error) {}))
			}
		}
	}
	return err
}

func (e *ear) setDrop(drop context.CancelCauseFunc) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.drop, e.nextEcho = drop, time.Time{}
}

func (e *ear) hear(message string) {
	n := e.node
	e.mu.Lock()
	e.lastHeard = time.Now() // an echo may be stuck behind many notices
	e.mu.Unlock()
	if message == "1" {
		if !e.hearing.Swap(true) {
			n.Listener.Resync() // for what happened while nobody listened
		}
		return
	}
	subject, result, err := decodeNotice(message)
	switch {
	case err != nil:
		n.Listener.Resync()
	case len(result.Wakes) > 0:
		n.Listener.Relayed(subject, result.Wakes[0])
	case result.State == store.Held && n.Replicas > 0:
		// No replica has confirmed this grant. A renewal will have them do so.
		n.Listener.Notice(subject, store.Status{State: store.Waiting, Now: result.Now, First: true, Check: result.Now})
	default:
		n.Listener.Notice(subject, result.Status)
	}
}
