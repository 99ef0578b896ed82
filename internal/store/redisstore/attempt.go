package redisstore

import (
	"cmp"
	"context"
	"errors"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/internal/redisx"
	"github.com/queuedlock/qlock/internal/slicex"
	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/redisstore/wire"
)

// retryDelays are the pauses before a batch is sent again. The first four are for what
// one more try cures, all of which a restart brings: a stale connection, a missing
// module or script, and a server that the client has not seen.
var retryDelays = [...]time.Duration{0, 0, 0, 0, 10 * time.Millisecond, 40 * time.Millisecond, 150 * time.Millisecond}

// batchAttempt takes a batch of calls to one node, through all its tries.
//
// It resends a batch itself, where go-redis otherwise would, because it has to know
// when it has: a release that is applied twice finds its request gone.
type batchAttempt struct {
	node  *node
	calls []call // those without an outcome

	replayed bool // an earlier try may have been applied
	byModule bool // the calls that suit it go to the module
	withBody bool // the server does not know the script
	recheck  bool // the server has refused the client's pass
	split    bool // each call goes alone
	diverted bool // it went through the spare client
	asking   bool // the server is importing the calls' slot
	hops     int  // redirects followed so far
	hangUps  int

	// layout is what a probe has found for this batch, and checkSent is when its latest check left.
	layout    layout
	checkSent time.Time
}

// complete tries until every call has an outcome.
func (a *batchAttempt) complete() {
	start, s := time.Now(), a.node.store
	err := a.try()
	for _, delay := range retryDelays {
		if err == nil || !a.prepareRetry(err) || time.Since(start) > s.config.Dispatch.Timeout {
			break
		}
		time.Sleep(delay)
		err = a.try()
	}
	if err != nil {
		s.reloadSlots()
		if !redisx.IsReply(err) && !errors.Is(err, redis.ErrClosed) {
			a.node.reconnect()
		}
		a.fail(a.calls, err)
	}
}

// prepareRetry adapts the next try to err, and reports whether one may help.
func (a *batchAttempt) prepareRetry(err error) bool {
	network, _ := errors.AsType[*net.OpError](err)
	a.byModule = false
	switch {
	case errors.Is(err, errDeclined):
	case redis.HasErrorPrefix(err, "NOSCRIPT"):
		a.withBody, a.recheck = true, true // the server is probably new
	case redis.HasErrorPrefix(err, "CROSSSLOT"):
		a.node.store.endpoint.set(slotted)
	case redisx.IsDenied(err) && !a.split:
		a.split = true // an ACL that forbids one key fails the whole call
	case redis.HasErrorPrefix(err, "RECHECK"):
		a.recheck = true
	case redis.HasErrorPrefix(err, "OTHERSERVER"):
		// If the probe cannot tell, the safe guess is that the server replaces the last.
		found, _ := a.node.store.probeLayout(context.Background())
		a.recheck, a.layout = true, cmp.Or(found, oneServer)
	case redisx.IsReply(err):
		a.node.store.reloadSlots()
		return redisx.IsRetryable(err)
	case errors.Is(err, redis.ErrClosed), network != nil && network.Op == "dial":
		return false // the driver has already dialled several times
	default:
		a.replayed, a.recheck = true, true
		a.node.subscriber.echoSoon()
	}
	return true
}

// try sends the calls once, and keeps those that got no answer.
func (a *batchAttempt) try() (err error) {
	if a.node.isStandIn() {
		a.calls, err = a.node.forward(a.calls)
		return err
	}
	groups := a.groups(a.calls)
	if a.split {
		groups = singly(a.calls)
	}
	cmds := slicex.Map(groups, a.command)
	unconfirmed := a.execute(cmds)
	return a.explainHangUp(a.collect(groups, cmds, unconfirmed))
}

// collect finishes the groups that were answered, and follows the redirects. It
// keeps the other calls, and returns the error that matters most among theirs.
func (a *batchAttempt) collect(groups [][]call, cmds []*redis.StringCmd, unconfirmed error) (err error) {
	a.calls = nil
	var redirected map[redirect][]call
	for i, group := range groups {
		replies, failure := cmds[i].Result()
		if failure == nil && strings.Count(replies, wire.Separator) != len(group) {
			failure = errors.New("the connection ended without a reply")
		}
		if failure == nil {
			if declined := a.deliver(group, replies, unconfirmed); len(declined) > 0 {
				a.calls, err = append(a.calls, declined...), cmp.Or(err, errDeclined)
			}
			continue
		}
		switch to, ok := a.redirectOf(failure); {
		case ok:
			if redirected == nil {
				redirected = map[redirect][]call{}
			}
			redirected[to] = append(redirected[to], group...)
		case a.node.noteFailure(cmds[i], failure): // the script says why
			a.calls, err = append(a.calls, group...), cmp.Or(err, errDeclined)
		case redisx.IsDenied(failure) && sameKey(group):
			a.fail(group, failure)
		default:
			a.calls = append(a.calls, group...)
			// An error reply says that nothing ran, so it must not hide an unknown outcome.
			if err == nil || !redisx.IsReply(failure) {
				err = failure
			}
		}
	}
	for to, calls := range redirected {
		a.follow(to, calls)
	}
	return err
}

// deliver finishes calls with their replies, after which comes the server's time. It returns those
// that the module has declined.
func (a *batchAttempt) deliver(calls []call, replies string, unconfirmed error) (declined []call) {
	mustPoll, replies := a.node.subscriber.noteReply(), a.node.takeNotifications(replies)
	now, quarantineEnd := a.readTrailer(replies, calls[0].key)
	for _, c := range calls {
		var reply string
		if reply, replies, _ = strings.Cut(replies, wire.Separator); reply == wire.Declined {
			declined = append(declined, c)
			continue
		}
		result, err := decodeReply(c.Op, now, reply)
		if _, isAcquire := c.Op.(store.Acquire); isAcquire && quarantineEnd != 0 {
			a.node.warnOfQuarantine(quarantineEnd.Sub(now))
		}
		_, isRelease := c.Op.(store.Release)
		replayed := a.replayed || c.Replayed
		switch {
		case err != nil:
		case unconfirmed != nil && (result.State == store.Held || result.State == store.Waiting || len(result.Statuses) > 0):
			c.Fail(store.Result{Wakes: result.Wakes, Replayed: true}, unconfirmed)
			continue
		case replayed && isRelease && result.State == store.Absent:
			// An eviction would have left a tombstone, so the first copy removed it.
			result.State = store.Released
		}
		result.Replayed, result.MustPoll, result.QuarantineEnd = replayed, mustPoll, quarantineEnd
		c.Finish(result, err)
	}
	return declined
}

func decodeReply(op store.Op, now store.Time, text string) (store.Result, error) {
	if message, failed := strings.CutPrefix(text, "!"); failed {
		return store.Result{}, scriptError(message)
	}
	return wire.DecodeResult(op, now, text)
}

// readTrailer reads the last text of the reply to a call with a key: the server's time, if it has read
// that; whether it has the module, if it has read INFO; and the outcome of a check, if it has made one.
func (a *batchAttempt) readTrailer(replies, key string) (now, quarantineEnd store.Time) {
	first, check, checked := strings.Cut(replies[strings.LastIndex(replies, wire.Separator)+1:], "\n")
	first, module, knowsModule := strings.Cut(first, " ")
	if knowsModule {
		a.node.noteModule(module == "1", key)
	}
	if first != "" {
		micros, _ := strconv.ParseInt(first, 10, 64) // the server has formed it
		now = store.Time(micros)
	} else if clock := a.node.store.config.Clock; clock != nil {
		now = clock.Now()
	}
	if checked {
		quarantineEnd = a.noteCheck(check, now)
	}
	return now, quarantineEnd
}

func (a *batchAttempt) fail(calls []call, cause error) {
	err := classify(cause)
	if redisx.IsMoved(cause) && a.node.store.target.Cluster == nil {
		err = failure(redisx.Refusal, cause.Error()+": the server is part of a cluster, which needs a redis.ClusterClient")
	}
	for _, c := range calls {
		c.Fail(store.Result{Replayed: a.replayed || c.Replayed}, err)
	}
}

// explainHangUp returns err, or the refusal behind it. A single hang-up is most
// often a stale connection, so only the second is looked into.
func (a *batchAttempt) explainHangUp(err error) error {
	const timeout = 250 * time.Millisecond
	if err == nil || !redisx.IsHangUp(err) || a.node.pool() == nil {
		return err
	}
	a.hangUps++
	if a.hangUps < 2 {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return cmp.Or(redisx.WhyHungUp(ctx, a.node.pool()), err)
}
