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
	"github.com/queuedlock/qlock/internal/redisx"
	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/dispatch"
)

const (
	// echoGap is the least time between two echoes.
	echoGap = 100 * time.Millisecond
	// echoTimeout is how long after its reply an echo may arrive.
	echoTimeout = 500 * time.Millisecond
	// A failed subscription is tried again after a pause between these.
	minResubscribe, maxResubscribe = 50 * time.Millisecond, 500 * time.Millisecond
	// deniedResubscribe is the pause once Pub/Sub looks forbidden.
	deniedResubscribe = 10 * time.Second
	// silentLimit is how many subscriptions in a row must hear nothing, while
	// commands work, before Pub/Sub looks forbidden.
	silentLimit = 3
)

var errNoEcho = errors.New("a test message did not arrive")

// subscriber keeps the subscription on which a node's notifications arrive.
//
// A subscription can look healthy and hear nothing: it may be on a demoted primary
// or a dead link, or publishing may be forbidden. So batches now and then carry
// an echo, which takes the way of a notification, and only its arrival counts.
type subscriber struct {
	node    *node
	hearing atomic.Bool
	// answered is set by each reply, and cleared by a subscription that was cut.
	answered atomic.Bool
	start    sync.Once

	mu        sync.Mutex
	drop      context.CancelCauseFunc // ends the subscription; nil without one
	nextEcho  time.Time
	lastHeard time.Time
	tag       string
	tagUntil  time.Time
}

// echoIfDue returns an echo to send along with a batch, or nil. The first batch
// also starts the subscription.
func (s *subscriber) echoIfDue() *dispatch.Call {
	if s.node.isStandIn() {
		return nil
	}
	s.start.Do(func() { go s.run() })
	s.mu.Lock()
	defer s.mu.Unlock()
	sent, drop := time.Now(), s.drop
	if drop == nil || sent.Before(s.nextEcho) {
		return nil
	}
	s.nextEcho = sent.Add(echoGap)
	return dispatch.NewCall(context.Background(), store.Echo{Client: s.node.store.config.Client}, func(_ store.Result, err error) {
		if err != nil {
			s.echoSoon()
			return
		}
		time.AfterFunc(echoTimeout, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			if s.lastHeard.Before(sent) {
				drop(errNoEcho)
			}
		})
	})
}

// isProven reports whether notifications arrive, and no echo is due to test that.
func (s *subscriber) isProven() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.hearing.Load() && time.Now().Before(s.nextEcho)
}

// echoSoon has the next batch carry an echo, after a sign of trouble.
func (s *subscriber) echoSoon() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.nextEcho = time.Time{}
}

// noteReply records that the node has answered a command, and reports whether
// waiters must poll all the same.
func (s *subscriber) noteReply() (mustPoll bool) {
	s.answered.Store(true)
	return !s.hearing.Load()
}

// resubscribe ends the subscription, so that the next has the current channels.
func (s *subscriber) resubscribe() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.drop != nil {
		s.drop(nil)
	}
}

// shardTag is the node's hash tag in a cluster. Slots move, so it is looked up
// again every second.
func (s *subscriber) shardTag() string {
	if s.node.primary.Load() == nil {
		return ""
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if now := time.Now(); now.After(s.tagUntil) {
		tag := s.node.store.tagOf(s.node.primary.Load())
		if tag != s.tag && s.drop != nil {
			s.drop(nil)
		}
		s.tag, s.tagUntil = tag, now.Add(time.Second)
	}
	return s.tag
}

// run subscribes again and again until the store is closed.
func (s *subscriber) run() {
	n := s.node
	ctx, stop := context.WithCancel(n.store.life)
	defer stop()
	go n.watch(ctx)
	pause, silent := minResubscribe, 0
	for n.store.life.Err() == nil {
		err := s.listen()
		if s.hearing.Swap(false) {
			if !errors.Is(err, context.Canceled) && !errors.Is(err, redis.ErrClosed) {
				n.reconnect()
			}
			n.store.listener.Resync() // waiters learn from the replies that they must poll
			pause, silent = minResubscribe, 0
		} else if errors.Is(err, errNoEcho) || errors.Is(err, io.EOF) && s.answered.Swap(false) {
			// Some proxies hang up on a command that they do not know.
			silent++
		}
		wait := pause
		pause = min(2*pause, maxResubscribe)
		if silent >= silentLimit || denied(err) {
			wait = deniedResubscribe
			n.store.warnPolling.Do(func() {
				logging.Misconfigured(n.store.config.Logger, "Pub/Sub is not available, so waiters poll", zap.String("node", n.name), zap.Error(err))
			})
		}
		select {
		case <-time.After(wait):
		case <-n.store.life.Done():
		}
		if n.primary.Load() != nil && s.shardTag() == "" {
			n.store.nodes.Forget(n.name) // it serves no slot any more
			return
		}
	}
}

func denied(err error) bool {
	return redisx.IsDenied(err) || redis.HasErrorPrefix(err, "unknown command")
}

// listen holds one subscription until it fails or is dropped.
func (s *subscriber) listen() error {
	ctx, drop := context.WithCancelCause(s.node.store.life)
	tag := s.shardTag()
	s.setDrop(drop)
	defer s.setDrop(nil)

	// The driver can be stuck for seconds on a dead link, and the next
	// subscription must not wait for that.
	pubsub := s.node.direct().Subscribe(ctx)
	context.AfterFunc(ctx, func() { _ = pubsub.Close() }) // the only way to interrupt Receive
	go func() { drop(s.receive(ctx, pubsub, tag)) }()
	<-ctx.Done()
	return context.Cause(ctx)
}

func (s *subscriber) receive(ctx context.Context, pubsub *redis.PubSub, tag string) error {
	n := s.node
	shardChannel := n.store.keys.channel(n.store.config.Client) + tag
	err := pubsub.Subscribe(ctx, n.store.channels()...)
	if err == nil && tag != "" {
		err = pubsub.SSubscribe(ctx, shardChannel)
	}
	// Without the shard channel the plain one still works.
	for confirmed := false; err == nil || confirmed && denied(err); {
		var received any
		if received, err = pubsub.Receive(ctx); ctx.Err() != nil {
			break
		}
		switch m := received.(type) {
		case *redis.Message:
			s.hear(m.Payload)
		case *redis.Subscription:
			if m.Kind == "sunsubscribe" {
				n.store.reloadSlots()
				return errors.New("the shard channel's slot moved")
			}
			if !confirmed {
				confirmed = true
				n.dispatcher.Submit(dispatch.NewCall(context.Background(), store.Echo{Client: n.store.config.Client}, func(store.Result, error) {}))
			}
		}
	}
	return err
}

func (s *subscriber) setDrop(drop context.CancelCauseFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drop, s.nextEcho = drop, time.Time{}
}

func (s *subscriber) hear(message string) {
	n := s.node
	s.mu.Lock()
	s.lastHeard = time.Now() // an echo may be stuck behind many notifications
	s.mu.Unlock()
	if message == "1" {
		if !s.hearing.Swap(true) {
			n.store.listener.Resync() // for what happened while nobody listened
		}
		return
	}
	subject, result, err := decodeNotification(message)
	switch {
	case err != nil:
		n.store.listener.Resync()
	case len(result.Wakes) > 0:
		n.store.listener.Relayed(subject, result.Wakes[0])
	case result.State == store.Held && n.store.config.Replicas > 0:
		// No replica has confirmed this grant. Told to check at once, the waiter
		// renews, and the replicas confirm that.
		n.store.listener.Notify(subject, store.Status{State: store.Waiting, Now: result.Now, First: true, Check: result.Now})
	default:
		n.store.listener.Notify(subject, result.Status)
	}
}
