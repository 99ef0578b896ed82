package redisstore

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/internal/redisx"
	"github.com/queuedlock/qlock/internal/store/redisstore/wire"
)

// suitsModule reports whether a call goes to the module, unless the server needs a check.
func (a *batchAttempt) suitsModule(c call) bool { return a.byModule && wire.InModule(c.Op) }

// command returns the call of the script or the module for a group. lua/single.lua lists its arguments.
func (a *batchAttempt) command(group []call) *redis.StringCmd {
	s := a.node.store
	args := make([]any, 0, 8+4*len(group))
	pass, check := a.guardArgs(group)
	byModule := check == nil && a.suitsModule(group[0])
	switch {
	case byModule:
		args = append(args, wire.Command, wire.Version, len(group))
	case a.withBody:
		args = append(args, "eval", script, len(group))
	default:
		args = append(args, "evalsha", scriptSHAArg, len(group))
	}
	for _, c := range group {
		args = append(args, c.key)
	}
	for _, c := range group {
		verb, id, params := wire.EncodeOp(c.Op)
		args = append(args, verb, id, params)
	}
	args = append(args, s.channelsArg, pass)
	if s.target.Cluster != nil || s.config.Clock != nil || check != nil {
		var clock, sameSlot string
		if s.config.Clock != nil {
			clock = strconv.FormatInt(int64(s.config.Clock.Now()), 10)
		}
		if s.target.Cluster != nil {
			sameSlot = sameSlotKey(group[0].key)
		}
		args = append(args, a.node.subscriber.shardTag(), clock, sameSlot)
		args = append(args, check...)
	}
	if byModule {
		args = append(args, s.clientArg)
	}
	cmd := redis.NewStringCmd(context.Background(), args...)
	cmd.SetFirstKeyPos(3)
	return cmd
}

// execute runs cmds, which keep their own errors. It returns an error if too
// few replicas confirmed them.
func (a *batchAttempt) execute(cmds []*redis.StringCmd) (unconfirmed error) {
	n := a.node
	client, pool := n.store.target.Client, n.pool()
	if n.pinned() {
		client = n.direct()
	}
	if pool == nil {
		return a.executeOn(context.Background(), client, cmds)
	}
	ctx, stop := whilePoolHasRoom(pool)
	unconfirmed = a.executeOn(ctx, client, cmds)
	stop()
	if !slices.ContainsFunc(cmds, noConnection) {
		return unconfirmed
	}
	// The same commands go again, so that what hooks did to them, such as adding
	// a prefix to their keys, still holds. Only a cluster's pipeline takes several
	// connections, and so may have been sent in part.
	a.diverted, a.replayed = true, a.replayed || n.store.target.Cluster != nil && len(cmds) > 1
	for _, cmd := range cmds {
		cmd.SetErr(nil)
	}
	spare, done := n.spare.borrow(n.store.life, pool)
	defer done()
	return a.executeOn(context.Background(), spare, cmds)
}

func (a *batchAttempt) executeOn(ctx context.Context, client redis.UniversalClient, cmds []*redis.StringCmd) (unconfirmed error) {
	config := &a.node.store.config
	if len(cmds) == 1 && config.Replicas == 0 && !a.asking {
		redisx.ProcessOnce(ctx, client, cmds[0])
		return nil
	}
	pipe := client.Pipeline()
	for _, cmd := range cmds {
		if a.asking {
			pipe.Do(ctx, "asking")
		}
		_ = pipe.Process(ctx, redisx.Once(cmd)) // only queues it
	}
	var wait *redis.IntCmd
	if config.Replicas > 0 {
		// WAIT counts only the writes of its own connection, so it joins the pipeline.
		timeout := min(config.Dispatch.Liveness/6, config.Dispatch.Timeout/2)
		wait = redis.NewIntCmd(ctx, "wait", config.Replicas, timeout.Milliseconds()+1)
		_ = pipe.Process(ctx, wait)
	}
	_ = redisx.Exec(ctx, pipe)
	switch {
	case wait == nil:
	case wait.Err() != nil:
		return classify(wait.Err())
	case wait.Val() < int64(config.Replicas):
		return classify(fmt.Errorf("%d of %d replicas confirmed the write", wait.Val(), config.Replicas))
	}
	return nil
}
