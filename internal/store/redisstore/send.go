package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/internal/redisx"
	"github.com/queuedlock/qlock/internal/store"
)

// retryDelays are the pauses before a batch is sent again. The first two are
// for what one more try cures, such as a missing script or a stale connection.
var retryDelays = [...]time.Duration{0, 0, 10 * time.Millisecond, 40 * time.Millisecond, 150 * time.Millisecond}

// once is a command that the driver does not send again by itself. The store
// does, because it has to know: a replayed release finds its request gone.
type once struct{ *redis.StringSliceCmd }

func (once) NoRetry() bool { return true }

// shipment is a batch of calls through all its attempts.
type shipment struct {
	*node
	calls    []*call // those without an outcome
	replayed bool    // an earlier attempt may have been applied
	withBody bool    // the server does not know the script
	newEpoch bool    // the server was restarted or promoted
	split    bool    // each call goes alone
	diverted bool    // it went through the spare client
	hangUps  int
	asking   bool // the server is importing the calls' slot
	hops     int  // redirects followed so far
}

// send applies a batch, and finishes every call in it.
func (n *node) send(batch []*call) {
	s := shipment{node: n, calls: make([]*call, 0, len(batch)+1)}
	for _, c := range batch {
		if err := c.ctx.Err(); err != nil {
			c.fail(fmt.Errorf("%w (%w)", err, store.ErrNotSent))
		} else {
			s.calls = append(s.calls, c)
		}
	}
	if len(s.calls) == 0 {
		return
	}
	if probe := n.ear.probe(s.calls[0].key); probe != nil {
		s.calls = append(s.calls, probe)
	}
	s.complete()
}

// complete tries until every call has an outcome.
func (s *shipment) complete() {
	start := time.Now()
	err := s.attempt()
	for _, delay := range retryDelays {
		if err == nil || !s.recover(err) || time.Since(start) > s.Timeout {
			break
		}
		time.Sleep(delay)
		err = s.attempt()
	}
	if err != nil {
		s.reroute()
		s.fail(s.calls, err)
	}
}

func (s *shipment) fail(calls []*call, cause error) {
	err := s.explain(cause)
	for _, c := range calls {
		c.finish(store.Result{Replayed: s.replayed}, err, outage(err))
	}
}

// explainHangUp returns err, or the refusal behind it. A single hang-up is most
// often a stale connection, so only the second is looked into.
func (s *shipment) explainHangUp(err error) error {
	const timeout = 250 * time.Millisecond
	client := cmp.Or(s.primary.Load(), s.single)
	if !redisx.IsHangUp(err) || client == nil {
		return err
	}
	if s.hangUps++; s.hangUps < 2 {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return cmp.Or(redisx.WhyHungUp(ctx, client), err)
}

// explain returns the driver's error as the store's.
func (s *shipment) explain(err error) error {
	if _, moved := redis.IsMovedError(err); moved && s.cluster == nil {
		return failure(redisx.Refusal, err.Error()+": the server is part of a cluster, which needs a redis.ClusterClient")
	}
	return classify(err)
}

// recover prepares for another attempt after err, and reports whether one may help.
func (s *shipment) recover(err error) bool {
	var refusal redis.Error
	var network *net.OpError
	switch {
	case redis.HasErrorPrefix(err, "NOSCRIPT"):
		s.withBody = true
	case redis.HasErrorPrefix(err, "CROSSSLOT"):
		s.endpoint.set(slotted)
	case redis.IsPermissionError(err) && !s.split:
		s.split = true // an ACL that forbids one key fails the whole call
	case redis.HasErrorPrefix(err, "NEWEPOCH"):
		s.newEpoch = true
	case errors.As(err, &refusal):
		s.reroute()
		return slices.ContainsFunc([]string{"MOVED", "ASK", "TRYAGAIN", "READONLY", "LOADING", "CLUSTERDOWN"},
			func(prefix string) bool { return redis.HasErrorPrefix(err, prefix) })
	case errors.Is(err, redis.ErrClosed), errors.As(err, &network) && network.Op == "dial":
		return false // the driver has already dialled several times
	default:
		s.replayed = true
		s.ear.doubt()
	}
	return true
}

// attempt sends the calls once, and keeps those that got no answer.
func (s *shipment) attempt() (err error) {
	if s.cluster != nil && s.primary.Load() == nil {
		return s.handOn()
	}
	if s.newEpoch {
		if err := s.learnEpoch(); err != nil {
			return err
		}
		s.newEpoch = false
	}
	defer func() { err = s.explainHangUp(err) }()
	groups := s.groups(s.calls)
	if s.split {
		groups = singly(s.calls)
	}
	cmds := make([]once, len(groups))
	for i, group := range groups {
		cmds[i] = s.command(group)
	}
	unconfirmed := s.execute(cmds)

	s.calls = nil
	var detours map[detour][]*call
	for i, group := range groups {
		replies, failure := cmds[i].Result()
		if failure == nil && len(replies) != len(group)+1 {
			failure = errors.New("the connection ended without a reply")
		}
		if to, ok := s.redirected(failure); ok {
			if detours == nil {
				detours = map[detour][]*call{}
			}
			detours[to] = append(detours[to], group...)
			continue
		}
		if redis.IsPermissionError(failure) && sameKey(group) {
			s.fail(group, failure)
			continue
		}
		if failure != nil {
			s.calls = append(s.calls, group...)
			// A refusal is harmless, and must not hide an unknown outcome.
			if refusal := redis.Error(nil); err == nil || !errors.As(failure, &refusal) {
				err = failure
			}
			continue
		}
		s.answered.Store(true)
		now := fields{rest: replies[len(group)]}
		for i, at := 0, now.time(); i < len(group); i++ {
			s.deliver(group[i], at, replies[i], unconfirmed)
		}
	}
	for to, calls := range detours {
		s.follow(to, calls)
	}
	return err
}

// handOn loads a cluster's slots, which Submit must not wait for, and passes
// the calls to their nodes.
func (s *shipment) handOn() error {
	for len(s.calls) > 0 {
		c := s.calls[0]
		if _, err := s.cluster.MasterForKey(context.Background(), c.key); err != nil {
			return err
		}
		s.routed.Store(true)
		n := s.route(c.key)
		if n == s.node {
			return errors.New("no primary serves the key")
		}
		n.submit(&call{ctx: c.ctx, op: c.op, key: c.key, done: func(r store.Result, err error) { c.finish(r, err, nil) }})
		s.calls = s.calls[1:]
	}
	return nil
}

func (s *shipment) command(group []*call) once {
	args := make([]any, 0, 8+4*len(group))
	if s.withBody {
		args = append(args, "eval", script, len(group))
	} else {
		args = append(args, "evalsha", scriptSHA, len(group))
	}
	for _, c := range group {
		args = append(args, c.key)
	}
	clock := ""
	if s.Clock != nil {
		clock = strconv.FormatInt(int64(s.Clock()), 10)
	}
	args = append(args, s.keys.channel(""), s.ear.shardTag(), clock, s.quarantine())
	for _, c := range group {
		verb, id, params := encode(c.op)
		args = append(args, verb, id, params)
	}
	if s.cluster != nil {
		args = append(args, twin(group[0].key))
	}
	cmd := redis.NewStringSliceCmd(context.Background(), args...)
	cmd.SetFirstKeyPos(3)
	return once{cmd}
}

// execute runs cmds, which keep their own errors. It returns an error if too
// few replicas confirmed them.
func (s *shipment) execute(cmds []once) (unconfirmed error) {
	client, pool := s.rdb, cmp.Or(s.primary.Load(), s.single)
	if s.pinned() {
		client = s.direct()
	}
	if pool == nil {
		return s.executeOn(context.Background(), client, cmds)
	}
	ctx, stop := whilePoolHasRoom(pool)
	unconfirmed = s.executeOn(ctx, client, cmds)
	stop()
	if !slices.ContainsFunc(cmds, noConnection) {
		return unconfirmed
	}
	// The same commands go again, so that what hooks did to them, such as adding
	// a prefix to their keys, still holds. Only a cluster's pipeline takes several
	// connections, and so may have been sent in part.
	s.diverted, s.replayed = true, s.replayed || s.cluster != nil && len(cmds) > 1
	for _, cmd := range cmds {
		cmd.SetErr(nil)
	}
	spare, done := s.spare.borrow(s.life, pool)
	defer done()
	return s.executeOn(context.Background(), spare, cmds)
}

func (s *shipment) executeOn(ctx context.Context, client redis.UniversalClient, cmds []once) (unconfirmed error) {
	if len(cmds) == 1 && s.Replicas == 0 && !s.asking {
		if err := client.Process(ctx, cmds[0]); err != nil {
			cmds[0].SetErr(err)
		}
		return nil
	}
	pipe := client.Pipeline()
	for _, cmd := range cmds {
		if s.asking {
			pipe.Do(ctx, "asking")
		}
		_ = pipe.Process(ctx, cmd) // only queues it
	}
	var wait *redis.IntCmd
	if s.Replicas > 0 {
		wait = redis.NewIntCmd(ctx, "wait", s.Replicas, min(s.Liveness/6, s.Timeout/2).Milliseconds()+1)
		_ = pipe.Process(ctx, wait)
	}
	_, _ = pipe.Exec(ctx)
	switch {
	case wait == nil:
	case wait.Err() != nil:
		return classify(wait.Err())
	case wait.Val() < int64(s.Replicas):
		return classify(fmt.Errorf("%d of %d replicas confirmed the write", wait.Val(), s.Replicas))
	}
	return nil
}

// direct returns the client that reaches this very primary.
func (n *node) direct() redis.UniversalClient {
	if primary := n.primary.Load(); primary != nil {
		return primary
	}
	return n.rdb
}

func (s *shipment) deliver(c *call, now store.Time, reply string, unconfirmed error) {
	result, err := decodeReply(c.op, now, reply)
	switch {
	case err != nil:
	case unconfirmed != nil && (result.State == store.Held || result.State == store.Waiting):
		c.finish(store.Result{Wakes: result.Wakes, Replayed: true}, unconfirmed, outage(unconfirmed))
		return
	case s.replayed && c.op.Kind == store.Release && result.State == store.Absent:
		result.State = store.Released // an eviction would have been remembered
	}
	result.Replayed, result.Deaf = s.replayed, !s.ear.hearing.Load()
	c.finish(result, err, nil)
}
