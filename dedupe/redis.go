package dedupe

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/internal/redisx"
)

// Scripts are sent whole, since a pipeline cannot recover from an unknown hash.
var (
	//go:embed swap.lua
	swapScript string
	//go:embed read.lua
	readScript string
	//go:embed replace.lua
	replaceScript string
)

// redisStore keeps entries in Redis. Each call ends once its server has been silent
// for the timeout, whatever the client's own settings.
type redisStore struct {
	rdb     redis.UniversalClient
	channel string // of invalidations
	// staleReads says that rdb may answer a GET from something that lags behind a Delete.
	staleReads bool
	log        *logger
	closed     <-chan struct{}
	clustered  bool
	nodes      *redisx.Nodes[node]
	reads      *relay[reply]
	direct     *redisx.Direct
}

func newRedisStore(target redisx.Target, channel string, timeout time.Duration, log *logger, closed <-chan struct{}) *redisStore {
	return &redisStore{
		rdb: target.Client, channel: channel, staleReads: target.MayReadStale(),
		clustered: target.Cluster != nil, log: log, closed: closed, nodes: newNodes(target, timeout, closed), reads: newRelay[reply](),
		direct: redisx.NewDirect(target, closed),
	}
}

func (s *redisStore) read(ctx context.Context, keys ...string) []found {
	if len(keys) == 1 {
		return []found{s.decode(keys[0], s.readOne(ctx, keys[0]))}
	}
	replies, ok := s.mget(ctx, keys)
	if !ok {
		replies = s.pipeline(ctx, reading, keys, func(i int) *redis.StringCmd { return s.get(keys[i]) })
	}
	return s.decodeAll(keys, replies)
}

// readOne shares a read with the other callers for the key.
func (s *redisStore) readOne(ctx context.Context, key string) reply {
	cmd := s.get(key)
	if s.runHere(ctx, cmd) {
		return replyOf(cmd)
	}
	return s.reads.join(key, func(finish func(reply)) {
		s.send(ctx, reading, key, s.single(s.get(key)), finish)
	}).await(ctx, reply{err: context.Canceled})
}

// runHere reads on the caller's goroutine if it can, which saves two switches between
// goroutines. It leaves every failure to the usual way, which knows what to make of it.
func (s *redisStore) runHere(ctx context.Context, cmd redis.Cmder) bool {
	if s.nodes.First.down.Load() {
		return false
	}
	conn := s.direct.Take(ctx)
	if conn == nil {
		return false
	}
	err := conn.Process(ctx, cmd)
	return err == nil || errors.Is(err, redis.Nil)
}

// mget reports false if the keys need a command each, as behind a proxy that hides a cluster.
func (s *redisStore) mget(ctx context.Context, keys []string) ([]reply, bool) {
	if s.clustered || s.staleReads {
		return nil, false
	}
	args := append(make([]any, 0, 1+len(keys)), "mget")
	for _, key := range keys {
		args = append(args, key)
	}
	cmd := redis.NewStringSliceCmd(ctx, args...) // an absent key reads as ""
	err := s.do(ctx, reading, keys[0], func(ctx context.Context) ([]byte, error) { return nil, s.rdb.Process(ctx, cmd) }).err
	replies := make([]reply, len(keys))
	for i := range replies {
		if replies[i].err = err; err == nil {
			replies[i].raw = []byte(cmd.Val()[i])
		}
	}
	return replies, !redisx.IsReply(err)
}

func (s *redisStore) get(key string) *redis.StringCmd {
	if s.staleReads {
		return eval(readScript, key)
	}
	return redis.NewStringCmd(context.Background(), "get", key)
}

func eval(script, key string, args ...any) *redis.StringCmd {
	cmd := redis.NewStringCmd(context.Background(), append([]any{"eval", script, 1, key}, args...)...)
	cmd.SetFirstKeyPos(3)
	return cmd
}

func (s *redisStore) swap(ctx context.Context, once bool, changes ...change) []found {
	keys, how := make([]string, len(changes)), writing
	for i, ch := range changes {
		keys[i] = ch.key
	}
	if once {
		how = writingOnce
	}
	return s.decodeAll(keys, s.pipeline(ctx, how, keys, func(i int) *redis.StringCmd {
		ch := changes[i]
		if ch.keepBody {
			ch.to.body = nil
		}
		return eval(swapScript, ch.key, headerLen, ch.from, ch.to.encode(), ch.keepBody, max(millis(ch.ttl), 0))
	}))
}

func (s *redisStore) note(ctx context.Context, key string, e entry, ttl time.Duration) error {
	return s.do(ctx, writing, key, s.single(redis.NewStringCmd(ctx, "set", key, e.encode(), "px", millis(ttl)))).err
}

func (s *redisStore) replace(ctx context.Context, key string, e entry, ttl time.Duration) error {
	var raw string
	if e.answers() {
		raw = e.encode()
	}
	r := s.do(ctx, writing, key, s.single(eval(replaceScript, key, raw, max(millis(ttl), 1), s.channel, key)))
	if len(r.raw) > 0 {
		return fmt.Errorf("%w: %s", errUnpublished, r.raw)
	}
	return r.err
}

// decode turns whatever is wrong with the entry itself into a miss.
func (s *redisStore) decode(key string, r reply) found {
	e, err := decodeEntry(r.raw)
	switch {
	case r.err == nil, errors.Is(r.err, redis.Nil):
	case isWrongType(r.err):
		err = r.err
	default:
		return found{err: r.err}
	}
	if err != nil {
		s.log.undecodable.warn(key, err)
	}
	return found{entry: e}
}

func (s *redisStore) decodeAll(keys []string, replies []reply) []found {
	all := make([]found, len(keys))
	for i, key := range keys {
		all[i] = s.decode(key, replies[i])
	}
	return all
}

// millis rounds up, so that a short lifetime does not become none.
func millis(d time.Duration) int64 {
	ms := d.Milliseconds()
	if d%time.Millisecond > 0 {
		ms++
	}
	return ms
}
