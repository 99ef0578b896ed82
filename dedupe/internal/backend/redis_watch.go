package backend

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/dedupe/internal/entry"
)

// A subscription can look healthy and hear nothing, as after a failover. So a
// watcher publishes echoes to itself through the client that it reads with. Messages come
// in order, so an echo proves that all invalidations before it have arrived.

const echoEvery = time.Second

var errNoEcho = errors.New("a test message did not come back")

func (s *onRedis) Watch(w Watcher) {
	s.keepWatching(w, "Redis, its ACL and any proxy", func() (bool, error) { return s.subscribe(w) })
}

// subscribe returns when one connection has failed, and reports whether it had worked.
func (s *onRedis) subscribe(w Watcher) (heard bool, _ error) {
	ctx, stop := context.WithCancelCause(context.Background())
	defer stop(nil)
	own, start := fmt.Sprintf("%s!%x", s.Channel, entry.NewNonce()), time.Now()
	sub := s.rdb.Subscribe(ctx, s.Channel, own)
	context.AfterFunc(ctx, func() { _ = sub.Close() })
	silence := time.AfterFunc(trustFor+echoEvery, func() { stop(errNoEcho) })
	defer silence.Stop()
	subscribed := make(chan struct{}, 1)
	go func() { stop(s.sendEchoes(ctx, own, start, subscribed)) }()

	for next := 0; ; {
		message, err := sub.Receive(ctx)
		if err != nil {
			return heard, errors.Join(context.Cause(ctx), err)
		}
		switch m := message.(type) {
		case *redis.Subscription:
			w.Reset() // the driver may have reconnected by itself
			if m.Channel == own && len(subscribed) == 0 {
				subscribed <- struct{}{}
			}
		case *redis.Message:
			var number int
			var sent time.Duration
			if m.Channel != own {
				w.Invalidate(m.Payload)
			} else if _, err := fmt.Sscan(m.Payload, &number, &sent); err == nil {
				if number != next { // whatever lost an echo may have lost more
					w.Reset()
				}
				heard, next = true, number+1
				w.TrustUntil(start.Add(sent + trustFor))
				silence.Reset(trustFor + echoEvery)
			}
		}
	}
}

// sendEchoes sends the first one when the subscription is confirmed. Each has its number,
// and its time since start.
func (s *onRedis) sendEchoes(ctx context.Context, channel string, start time.Time, subscribed <-chan struct{}) error {
	var due <-chan time.Time
	for number := 0; ; number++ {
		select {
		case <-subscribed:
		case <-due:
		case <-ctx.Done():
			return nil
		case <-s.Closed:
			return core.ErrClosed
		}
		due = time.After(echoEvery)
		if err := s.rdb.Publish(ctx, channel, fmt.Sprint(number, int64(time.Since(start)))).Err(); err != nil {
			return err
		}
	}
}
