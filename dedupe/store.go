package dedupe

import (
	"context"
	_ "embed"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/internal/bounded"
	"github.com/queuedlock/qlock/internal/redisx"
)

var (
	//go:embed swap.lua
	swapSource string
	swapScript = redis.NewScript(swapSource)

	//go:embed read.lua
	readSource string
	readScript = redis.NewScript(readSource)
)

var errUnsure = errors.New("the connection broke during a write")

// store keeps entries in Redis. Each call touches one key, and ends once its
// server has been silent for the timeout, whatever the client's own settings.
type store struct {
	rdb          redis.UniversalClient
	replicaReads bool // rdb may send a GET to a replica, which can lag behind a Delete
	log          *logger
	closed       <-chan struct{}
	clustered    bool
	nodes        *redisx.Nodes[node]
	reads        *relay[reply]
	direct       *redisx.Direct
}

// command is one round trip. Its context ends at the timeout.
type command func(ctx context.Context) ([]byte, error)

type reply struct {
	raw []byte
	err error
}

func newStore(target redisx.Target, timeout time.Duration, log *logger, closed <-chan struct{}) *store {
	return &store{
		rdb: target.Client, replicaReads: target.MayReadStale(),
		clustered: target.Cluster != nil, log: log, closed: closed, nodes: newNodes(target, timeout, closed), reads: newRelay[reply](),
		direct: redisx.NewDirect(target, closed),
	}
}

// read returns key's entry as of some moment after read was called.
func (s *store) read(ctx context.Context, key string) (entry, error) {
	if r, ok := s.readHere(ctx, key); ok {
		return s.decode(key, r)
	}
	c := s.reads.join(key, func(finish func(reply)) {
		if n, _ := s.nodes.Of(key); n.down.Load() {
			finish(reply{err: bounded.ErrDropped})
			return
		}
		s.send(key, &task{Values: ctx, Run: s.get(key)}, finish)
	})
	return s.decode(key, awaitReply(ctx, c))
}

// readHere reads on the caller's goroutine if it can, which saves two switches between
// goroutines. It leaves every failure to the usual way, which knows what to make of it.
func (s *store) readHere(ctx context.Context, key string) (reply, bool) {
	if s.nodes.First.down.Load() {
		return reply{}, false
	}
	conn := s.direct.Take(ctx)
	if conn == nil {
		return reply{}, false
	}
	cmd := redis.NewStringCmd(ctx, "get", key)
	err := conn.Process(ctx, cmd)
	raw, _ := cmd.Bytes()
	return reply{raw, err}, err == nil || errors.Is(err, redis.Nil)
}

func (s *store) get(key string) command {
	return func(ctx context.Context) ([]byte, error) {
		if s.replicaReads {
			return text(readScript.Run(ctx, s.rdb, []string{key}))
		}
		return s.rdb.Get(ctx, key).Bytes()
	}
}

// change is a conditional write.
type change struct {
	from     string // the header expected
	to       entry
	keepBody bool // the stored body stays, and to's is ignored
	ttl      time.Duration
}

func (ch change) args() []any {
	if ch.keepBody {
		ch.to.body = nil
	}
	return []any{headerLen, ch.from, ch.to.encode(), ch.keepBody, max(millis(ch.ttl), 0)}
}

// swap applies ch if its condition holds, and returns the entry that key then
// has. If that is ch's, it comes without its body.
func (s *store) swap(ctx context.Context, key string, ch change) (entry, error) {
	return s.decode(key, s.do(ctx, key, func(ctx context.Context) ([]byte, error) {
		return text(swapScript.Run(ctx, s.rdb, []string{key}, ch.args()...))
	}))
}

// swapOnce is swap for a change that go-redis must not send twice. If the
// connection breaks, the error is errUnsure.
func (s *store) swapOnce(ctx context.Context, key string, ch change) (entry, error) {
	return s.decode(key, s.do(ctx, key, func(ctx context.Context) ([]byte, error) {
		cmd := redis.NewCmd(ctx, append([]any{"eval", swapSource, 1, key}, ch.args()...)...)
		if err := s.rdb.Process(ctx, redisx.Once(cmd)); isOutage(err) {
			return nil, errUnsure
		} else if err != nil {
			return nil, err
		}
		return text(cmd)
	}))
}

func (s *store) set(ctx context.Context, key string, e entry, ttl time.Duration) error {
	return s.do(ctx, key, func(ctx context.Context) ([]byte, error) {
		return nil, s.rdb.Do(ctx, "set", key, e.encode(), "px", max(millis(ttl), 1)).Err()
	}).err
}

func (s *store) delete(ctx context.Context, key string) error {
	return s.do(ctx, key, func(ctx context.Context) ([]byte, error) {
		return nil, s.rdb.Del(ctx, key).Err()
	}).err
}

// decode turns whatever is wrong with the entry itself into a miss.
func (s *store) decode(key string, r reply) (entry, error) {
	e, err := decodeEntry(r.raw)
	switch {
	case r.err == nil, errors.Is(r.err, redis.Nil):
	case isWrongType(r.err):
		err = r.err
	default:
		return entry{}, r.err
	}
	if err != nil {
		s.log.undecodable.warn(key, err)
	}
	return e, nil
}

// do runs a write. Writes are urgent: a miss is one read and then two writes, so
// loads then finish faster than new ones begin, and a burst does not pile up claims
// that expire unused.
func (s *store) do(ctx context.Context, key string, cmd command) reply {
	c := &call[reply]{done: make(chan struct{})}
	s.send(key, &task{Values: ctx, Run: cmd, Urgent: true}, func(r reply) {
		c.result = r
		close(c.done)
	})
	return awaitReply(ctx, c)
}

// send queues t, and notes if Redis refuses it or does not answer.
func (s *store) send(key string, t *task, finish func(reply)) {
	s.submit(key, t, func(n *node, r reply) {
		if isRefusal(r.err) {
			s.log.refused(r.err)
		}
		if isOutage(r.err) && !errors.Is(r.err, bounded.ErrDropped) { // by now a drop may be old news
			s.markDown(n, key, r.err)
		}
		finish(r)
	})
}

func awaitReply(ctx context.Context, c *call[reply]) reply {
	select {
	case <-c.done:
		return c.result
	case <-ctx.Done():
		return reply{err: ctx.Err()}
	}
}

func text(cmd *redis.Cmd) ([]byte, error) {
	s, err := cmd.Text()
	return []byte(s), err
}

// millis rounds up, so that a short lifetime does not become none.
func millis(d time.Duration) int64 {
	ms := d.Milliseconds()
	if d%time.Millisecond > 0 {
		ms++
	}
	return ms
}
