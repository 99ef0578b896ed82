package backend

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/dedupe/internal/entry"
	"github.com/queuedlock/qlock/internal/echo"
)

// A watcher publishes echoes to itself through the client that it reads with. Messages come in
// order, so an echo proves that all invalidations before it have arrived.

const echoEvery = time.Second

func (s *onRedis) Watch(w Watcher) { s.keepWatching(w, "Redis, its ACL and any proxy", s.subscribe) }

// subscribe returns when one connection has failed, or ctx has ended.
func (s *onRedis) subscribe(ctx context.Context, m *echo.Monitor, w Watcher) error {
	own, start, count := fmt.Sprintf("%s!%x", s.Channel, entry.NewNonce()), time.Now(), 0
	sub := s.rdb.Subscribe(ctx, s.Channel, own)
	context.AfterFunc(ctx, func() { _ = sub.Close() })
	m.Expect()() // the server may never confirm the subscription
	// Each echo has its number, and its time since start.
	probe := sync.OnceFunc(func() {
		go m.Probe(ctx, echoEvery, func() (bool, error) {
			count++
			return true, s.rdb.Publish(ctx, own, fmt.Sprint(count, int64(time.Since(start)))).Err()
		})
	})
	for last := 0; ; {
		received, err := sub.Receive(ctx)
		if err != nil {
			return err
		}
		switch message := received.(type) {
		case *redis.Subscription:
			if w.Reset(); message.Channel == own { // the driver may have reconnected by itself
				probe()
			}
		case *redis.Message:
			var number int
			var sent time.Duration
			if message.Channel != own {
				w.Invalidate(message.Payload)
			} else if _, err := fmt.Sscan(message.Payload, &number, &sent); err == nil {
				if number != last+1 { // whatever lost an echo may have lost more
					w.Reset()
				}
				last = number
				m.Heard(true)
				w.TrustUntil(start.Add(sent + trustFor))
			}
		}
	}
}
