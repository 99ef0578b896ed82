package backend

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/dedupe/internal/calls"
	"github.com/queuedlock/qlock/internal/bounded"
	"github.com/queuedlock/qlock/internal/redisx"
)

// command is one round trip. Its context ends at the timeout.
type command func(ctx context.Context) ([]byte, error)

type reply struct {
	raw []byte
	err error
}

func replyOf(cmd *redis.StringCmd) reply {
	raw, err := cmd.Bytes()
	return reply{raw, err}
}

// access says how a command is sent.
type access int

const (
	// A read skips a node that is down.
	reading access = iota
	// Writes go first. A miss is one read and then two writes, so loads then finish
	// faster than new ones begin, and a burst does not pile up claims that expire unused.
	writing
	writingOnce
)

func (s *onRedis) single(cmd *redis.StringCmd) command {
	return func(ctx context.Context) ([]byte, error) {
		if err := s.rdb.Process(ctx, cmd); err != nil {
			return nil, err
		}
		return cmd.Bytes()
	}
}

// send queues cmd for key's node, and notes if Redis refuses it or does not answer.
func (s *onRedis) send(ctx context.Context, how access, key string, cmd command, finish func(reply)) {
	if n, _ := s.nodes.Of(key); how == reading && n.down.Load() {
		finish(reply{err: bounded.ErrDropped})
		return
	}
	s.submit(key, &task{Values: ctx, Run: cmd, Urgent: how != reading}, func(n *node, r reply) {
		s.noteRefusal(r.err)
		if isOutage(r.err) && !errors.Is(r.err, bounded.ErrDropped) { // by now a drop may be old news
			s.markDown(&n.down, r.err, func() bool { return s.probe(key) })
		}
		finish(r)
	})
}

// probe reads the key that failed, which follows a failover as a PING would not.
func (s *onRedis) probe(key string) (answers bool) {
	errs := make(chan error, 1)
	s.submit(key, &task{Values: context.Background(), Run: s.single(s.get(key))}, func(_ *node, r reply) { errs <- r.err })
	err := <-errs
	return !isOutage(err) && !errors.Is(err, redis.ErrClosed)
}

func (s *onRedis) start(ctx context.Context, how access, key string, cmd command) *calls.Call[reply] {
	c := calls.New[reply]()
	s.send(ctx, how, key, cmd, c.Finish)
	return c
}

func (s *onRedis) do(ctx context.Context, how access, key string, cmd command) reply {
	return s.start(ctx, how, key, cmd).Await(ctx, reply{err: context.Canceled})
}

// pipeline sends a command for each key, in one round trip to each node.
func (s *onRedis) pipeline(ctx context.Context, how access, keys []string, build func(i int) *redis.StringCmd) []reply {
	type share struct {
		cmds []*redis.StringCmd
		at   []int // the commands' indexes in keys
		call *calls.Call[reply]
	}
	shares := map[*node]*share{}
	for i, key := range keys {
		n, _ := s.nodes.Of(key)
		if shares[n] == nil {
			shares[n] = &share{}
		}
		shares[n].cmds, shares[n].at = append(shares[n].cmds, build(i)), append(shares[n].at, i)
	}
	for _, sh := range shares {
		sh.call = s.start(ctx, how, keys[sh.at[0]], func(ctx context.Context) ([]byte, error) { return nil, s.exec(ctx, how, sh.cmds) })
	}
	replies := make([]reply, len(keys))
	for _, sh := range shares {
		// After an error the driver may still be writing to the commands.
		whole := sh.call.Await(ctx, reply{err: context.Canceled})
		for j, i := range sh.at {
			if replies[i] = whole; whole.err == nil {
				replies[i] = replyOf(sh.cmds[j])
			}
		}
	}
	return replies
}

// exec runs cmds, which keep the errors that are replies. It returns any other.
func (s *onRedis) exec(ctx context.Context, how access, cmds []*redis.StringCmd) (err error) {
	switch {
	case len(cmds) == 1 && how == writingOnce:
		redisx.ProcessOnce(ctx, s.rdb, cmds[0])
		err = cmds[0].Err()
	case len(cmds) == 1:
		err = s.rdb.Process(ctx, cmds[0])
		cmds[0].SetErr(err)
	default:
		pipe := s.rdb.Pipeline()
		for _, cmd := range cmds {
			queued := redis.Cmder(cmd)
			if how == writingOnce {
				queued = redisx.Once(cmd)
			}
			_ = pipe.Process(ctx, queued) // only queues it
		}
		err = redisx.Exec(ctx, pipe)
	}
	for _, cmd := range cmds {
		if cmd.Err() != nil && !redisx.IsReply(cmd.Err()) {
			err = cmd.Err()
		}
	}
	switch {
	case how == writingOnce && isOutage(err):
		return ErrUnsure
	case !redisx.IsReply(err):
		return err
	}
	s.noteRefusal(err)
	return nil
}
