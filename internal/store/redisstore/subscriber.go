package redisstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/queuedlock/qlock/internal/bounded"
	"github.com/queuedlock/qlock/internal/echo"
	"github.com/queuedlock/qlock/internal/redisx"
	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/dispatch"
	"github.com/queuedlock/qlock/internal/store/redisstore/wire"
)

const (
	// echoGap is the least time between two echoes.
	echoGap = 100 * time.Millisecond
	// echoTimeout is how long after its reply an echo may arrive.
	echoTimeout = 500 * time.Millisecond
	// deniedResubscribe is the pause once Pub/Sub looks forbidden.
	deniedResubscribe = 10 * time.Second
)

// subscriber keeps the subscription on which a node's notifications arrive. Batches now and then
// carry its echoes, so an idle client sends none.
type subscriber struct {
	echo.Monitor
	node *node
	// answered is set by each reply, and cleared by a subscription that was cut.
	answered atomic.Bool
	start    sync.Once
	pubsub   atomic.Pointer[redis.PubSub] // the latest subscription

	mu       sync.Mutex
	nextEcho time.Time
	tag      string
	tagUntil time.Time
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
	if time.Now().Before(s.nextEcho) {
		return nil
	}
	sent := s.Expect()
	if sent == nil {
		return nil
	}
	s.nextEcho = time.Now().Add(echoGap)
	return s.echo(func(_ store.Result, err error) {
		if err != nil {
			s.echoSoon()
		} else {
			sent()
		}
	})
}

func (s *subscriber) echo(done func(store.Result, error)) *dispatch.Call {
	return dispatch.NewCall(context.Background(), store.Echo{Client: s.node.store.config.Client}, done)
}

// isProven reports whether notifications arrive, and no echo is due to test that.
func (s *subscriber) isProven() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.Hearing() && time.Now().Before(s.nextEcho)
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
	return !s.Hearing()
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
		if tag != s.tag {
			s.Drop(nil)
		}
		s.tag, s.tagUntil = tag, now.Add(time.Second)
	}
	return s.tag
}

// run subscribes again and again, until the store is closed or the node serves no slot any more.
func (s *subscriber) run() {
	n := s.node
	ctx, stop := context.WithCancel(n.store.life)
	defer stop()
	go n.watch(ctx)
	s.Timeout, s.Rest = echoTimeout, deniedResubscribe
	tried := false
	s.Listen = func(ctx context.Context) error {
		tag := s.shardTag()
		if tried && tag == "" && n.primary.Load() != nil {
			n.store.nodes.Forget(n.name)
			stop()
		}
		tried = true
		return s.listen(ctx, tag)
	}
	s.Changed = func(ended error) {
		if ended != nil && !errors.Is(ended, context.Canceled) && !errors.Is(ended, redis.ErrClosed) {
			n.reconnect()
		}
		// Waiters learn from the replies what they have missed, and whether they must poll.
		n.store.listener.Resync()
	}
	s.Impossible = func(err error) {
		n.store.misconfigured.Warn("Pub/Sub is not available, so waiters poll", zap.String("node", n.name), zap.Error(err))
	}
	s.Run(ctx)
}

// addChannels extends the subscription to the store's new channels. It does not replace it, since
// Redis counts a wake as heard by a connection that is about to close, and the sender then gives up.
func (s *subscriber) addChannels() {
	if pubsub, owner := s.pubsub.Load(), s.node.store; pubsub != nil {
		// A failure ends the subscription, and the next has all the channels.
		go func() { _ = pubsub.Subscribe(owner.life, owner.channels()...) }()
	}
}

func denied(err error) bool {
	return redisx.IsDenied(err) || redis.HasErrorPrefix(err, "unknown command")
}

// listen holds one subscription until it fails or ctx ends.
func (s *subscriber) listen(ctx context.Context, tag string) error {
	if err := ctx.Err(); err != nil { // as after a change of the tag
		return err
	}
	s.echoSoon()
	pubsub := s.node.direct().Subscribe(ctx)
	s.pubsub.Store(pubsub)
	context.AfterFunc(ctx, func() { _ = pubsub.Close() }) // the only way to interrupt Receive
	// The driver can be stuck for seconds on a dead link, and the next subscription must not wait for that.
	_, err := bounded.Call(ctx, func() (struct{}, error) { return struct{}{}, s.receive(ctx, pubsub, tag) })
	switch {
	case denied(err):
		return fmt.Errorf("%w: %w", echo.ErrForbidden, err)
	case errors.Is(err, io.EOF) && !s.Hearing() && s.answered.Swap(false):
		return fmt.Errorf("%w: %w", echo.ErrSilent, err) // some proxies hang up on a command that they do not know
	default:
		return err
	}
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
				n.dispatcher.Submit(s.echo(func(store.Result, error) {}))
			}
		}
	}
	return err
}

func (s *subscriber) hear(message string) {
	isEcho := message == wire.EchoMessage
	if s.Heard(isEcho); !isEcho {
		s.node.notify(message)
	}
}

// notify passes a message on to the listener.
func (n *node) notify(message string) {
	subject, result, err := wire.DecodeNotification(message)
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
