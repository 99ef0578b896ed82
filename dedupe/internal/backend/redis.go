package backend

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/dedupe/internal/calls"
	"github.com/queuedlock/qlock/dedupe/internal/entry"
	"github.com/queuedlock/qlock/internal/redisx"
	"github.com/queuedlock/qlock/internal/slicex"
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

// onRedis keeps entries in Redis. Each call ends once its server has been silent
// for the timeout, whatever the client's own settings.
type onRedis struct {
	*server
	rdb redis.UniversalClient
	// staleReads says that rdb may answer a GET from something that lags behind a Delete.
	staleReads bool
	clustered  bool
	nodes      *redisx.Nodes[node]
	reads      *calls.Serial[reply]
	direct     *redisx.Direct
}

// NewRedis returns a backend on Redis. It does no I/O.
func NewRedis(target redisx.Target, config Config) Backend {
	return &onRedis{
		server: newServer("Redis", config), rdb: target.Client, staleReads: target.MayReadStale(), clustered: target.Cluster != nil,
		nodes: newNodes(target, config.Timeout, config.Closed), reads: calls.NewSerial[reply](), direct: redisx.NewDirect(target, config.Closed),
	}
}

func (s *onRedis) Read(ctx context.Context, keys ...string) []Found {
	if len(keys) == 1 {
		return []Found{s.decode(keys[0], s.readOne(ctx, keys[0]))}
	}
	replies, ok := s.mget(ctx, keys)
	if !ok {
		replies = s.pipeline(ctx, reading, keys, func(i int) *redis.StringCmd { return s.get(keys[i]) })
	}
	return s.decodeAll(keys, replies)
}

// readOne shares a read with the other callers for the key.
func (s *onRedis) readOne(ctx context.Context, key string) reply {
	cmd := s.get(key)
	if s.runHere(ctx, cmd) {
		return replyOf(cmd)
	}
	return s.reads.Join(key, func(finish func(reply)) {
		s.send(ctx, reading, key, s.single(s.get(key)), finish)
	}).Await(ctx, reply{err: context.Canceled})
}

// runHere reads on the caller's goroutine if it can, which saves two switches between
// goroutines. It leaves every failure to the usual way, which knows what to make of it.
func (s *onRedis) runHere(ctx context.Context, cmd redis.Cmder) bool {
	if s.nodes.First.down.Load() {
		return false
	}
	conn := s.direct.Take(ctx)
	if conn == nil {
		return false
	}
	if err := conn.Process(ctx, cmd); err != nil && !errors.Is(err, redis.Nil) {
		return false
	}
	s.nodes.First.runner.NoteAnswer() // or one hung call beside these would have the server taken for silent
	return true
}

// mget reports false if the keys need a command each, as behind a proxy that hides a cluster.
func (s *onRedis) mget(ctx context.Context, keys []string) ([]reply, bool) {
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

func (s *onRedis) get(key string) *redis.StringCmd {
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

func (s *onRedis) Swap(ctx context.Context, once bool, changes ...Change) []Found {
	keys := slicex.Map(changes, func(ch Change) string { return ch.Key })
	how := writing
	if once {
		how = writingOnce
	}
	return s.decodeAll(keys, s.pipeline(ctx, how, keys, func(i int) *redis.StringCmd {
		ch := changes[i]
		if ch.KeepBody {
			ch.To.Body = nil
		}
		return eval(swapScript, ch.Key, entry.HeaderLen, ch.From, ch.To.Encode(), ch.KeepBody, max(millis(ch.TTL), 0))
	}))
}

func (s *onRedis) Note(ctx context.Context, key string, e entry.Entry, ttl time.Duration) error {
	if err := s.do(ctx, writing, key, s.single(redis.NewStringCmd(ctx, "set", key, e.Encode(), "px", millis(ttl)))).err; isOutage(err) {
		return err
	}
	return nil
}

func (s *onRedis) Replace(ctx context.Context, key string, e entry.Entry, ttl time.Duration) error {
	var raw string
	if e.Answers() {
		raw = e.Encode()
	}
	r := s.do(ctx, writing, key, s.single(eval(replaceScript, key, raw, max(millis(ttl), 1), s.Channel, key)))
	if len(r.raw) > 0 {
		return fmt.Errorf("%w: %w: %s", core.ErrRefused, errUnpublished, r.raw)
	}
	return marked(r.err)
}

// decode turns whatever is wrong with the entry itself into a miss.
func (s *onRedis) decode(key string, r reply) Found {
	e, err := entry.Decode(r.raw)
	switch {
	case r.err == nil, errors.Is(r.err, redis.Nil):
	case isWrongType(r.err):
		err = r.err
	default:
		return Found{Err: marked(r.err)}
	}
	if err != nil {
		s.Undecodable(key, err)
	}
	return Found{Entry: e}
}

func (s *onRedis) decodeAll(keys []string, replies []reply) []Found {
	all := make([]Found, len(keys))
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
