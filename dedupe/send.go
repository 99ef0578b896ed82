package dedupe

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"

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

func (s *redisStore) single(cmd *redis.StringCmd) command {
	return func(ctx context.Context) ([]byte, error) {
		if err := s.rdb.Process(ctx, cmd); err != nil {
			return nil, err
		}
		return cmd.Bytes()
	}
}

// send queues cmd for key's node, and notes if Redis refuses it or does not answer.
func (s *redisStore) send(ctx context.Context, how access, key string, cmd command, finish func(reply)) {
	if n, _ := s.nodes.Of(key); how == reading && n.down.Load() {
		finish(reply{err: bounded.ErrDropped})
		return
	}
	s.submit(key, &task{Values: ctx, Run: cmd, Urgent: how != reading}, func(n *node, r reply) {
		if isRefusal(r.err) {
			s.log.refused(r.err)
		}
		if isOutage(r.err) && !errors.Is(r.err, bounded.ErrDropped) { // by now a drop may be old news
			s.markDown(n, key, r.err)
		}
		finish(r)
	})
}

func (s *redisStore) start(ctx context.Context, how access, key string, cmd command) *call[reply] {
	c := newCall[reply]()
	s.send(ctx, how, key, cmd, c.finish)
	return c
}

func (s *redisStore) do(ctx context.Context, how access, key string, cmd command) reply {
	return s.start(ctx, how, key, cmd).await(ctx, reply{err: context.Canceled})
}

// pipeline sends a command for each key, in one round trip to each node.
func (s *redisStore) pipeline(ctx context.Context, how access, keys []string, build func(i int) *redis.StringCmd) []reply {
	type share struct {
		cmds []*redis.StringCmd
		at   []int // the commands' indexes in keys
		call *call[reply]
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
		whole := sh.call.await(ctx, reply{err: context.Canceled})
		for j, i := range sh.at {
			if replies[i] = whole; whole.err == nil {
				replies[i] = replyOf(sh.cmds[j])
			}
		}
	}
	return replies
}

// exec runs cmds, which keep the errors that are replies. It returns any other.
func (s *redisStore) exec(ctx context.Context, how access, cmds []*redis.StringCmd) (err error) {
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
		return errUnsure
	case !redisx.IsReply(err):
		return err
	case isRefusal(err):
		s.log.refused(err)
	}
	return nil
}
