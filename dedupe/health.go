package dedupe

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/queuedlock/qlock/internal/bounded"
	"github.com/queuedlock/qlock/internal/redisx"
)

const probeInterval = 250 * time.Millisecond

// isOutage reports whether err shows that a server has stopped answering. A reply
// such as OOM or NOPERM does not: those come at once, and some leave reads working.
func isOutage(err error) bool {
	return err != nil && !redisx.IsReply(err) && !errors.Is(err, redis.ErrClosed) && !errors.Is(err, errUnsure) && !errors.Is(err, bounded.ErrIsolated)
}

// isRefusal reports whether err will recur until the credentials, an ACL or a
// certificate are mended.
func isRefusal(err error) bool {
	return err != nil && !errors.Is(err, redis.Nil) && !isWrongType(err) && redisx.Classify(err) == redisx.Refusal
}

func isWrongType(err error) bool { return redis.HasErrorPrefix(err, "WRONGTYPE") }

// markDown has reads skip n until it answers again, so that they do not each
// wait out the timeout. A circuit breaker would spend callers on its probes; here
// a goroutine probes instead.
func (s *redisStore) markDown(n *node, key string, cause error) {
	if n.down.CompareAndSwap(false, true) {
		s.log.Warn("Redis does not answer; each process loads for itself until it does", zap.Error(cause))
		go s.probe(n, key)
	}
}

// probe reads the key that failed, which follows a failover as a PING would not.
func (s *redisStore) probe(n *node, key string) {
	defer n.down.Store(false)
	errs := make(chan error, 1)
	for {
		select {
		case <-s.closed:
			return
		case <-time.After(probeInterval):
		}
		s.submit(key, &task{Values: context.Background(), Run: s.single(s.get(key))}, func(_ *node, r reply) { errs <- r.err })
		if err := <-errs; !isOutage(err) {
			if !errors.Is(err, redis.ErrClosed) {
				s.log.Info("Redis answers again")
			}
			return
		}
	}
}
