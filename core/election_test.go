package core_test

import (
	"context"
	"iter"
	"testing"
	"testing/synctest"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func campaign(t *testing.T, c *core.Client, who string, opts ...core.Option) *core.Term {
	t.Helper()
	term, err := c.Campaign(t.Context(), "e", append(opts, core.WithMetadata(map[string]string{"who": who}))...)
	expect.OK(t, err)
	return term
}

func TestLeadersFollowEachOtherAndAreWatched(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		next, stop := iter.Pull2(open().WatchLeader(timeout(t, time.Minute), "e"))
		defer stop()
		leads := func(want string) {
			t.Helper()
			leader, err, more := next()
			expect.OK(t, err)
			expect.Equal(t, "the watch goes on", more, true)
			if leader == nil {
				leader = &core.Leader{}
			}
			expect.Equal(t, "leader", leader.Metadata["who"], want)
		}
		leads("")
		first := campaign(t, open(), "a", core.WithGuard(0))
		expect.Equal(t, "previous", first.Previous, nil)
		leads("a")

		expect.OK(t, first.Resign(t.Context()))
		second := campaign(t, open(), "b") // a guard would take an hour
		expect.Equal(t, "previous", second.Previous.Metadata["who"], "a")
		leads("b")
		expect.OK(t, second.Resign(t.Context()))
		leads("")
	})
}

func TestACandidateThatLeavesDuringTheGuardDoesNotLiftIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := core.NewInMemory()
		defer func() { expect.OK(t, c.Close()) }()
		_, err := c.Campaign(timeout(t, time.Second), "e")
		expect.Is(t, err, context.DeadlineExceeded)
		start := time.Now()
		campaign(t, c, "b")
		expect.Equal(t, "guard", time.Since(start), 10*time.Second)
	})
}

func TestAfterDataLossTheGuardOutlastsTheOldLeader(t *testing.T) {
	f, c := newFaulty(t, short)
	old := campaign(t, c, "old", core.WithGuard(0))
	f.Blackhole()
	expect.OK(t, f.rdb.FlushAll(t.Context()).Err())
	term := campaign(t, f.direct, "new")
	expect.Is(t, context.Cause(old.Context()), core.ErrLost)
	expect.Equal(t, "previous", term.Previous, nil)
}

func TestTheSuccessorOfACrashedLeaderKnowsIt(t *testing.T) {
	t.Parallel()
	rdb := testserver.StartRedis(t).Client(t)
	crashed := connect(t, rdb, short)
	campaign(t, crashed, "a", core.WithGuard(0))
	expect.OK(t, crashed.Close())
	expect.Equal(t, "previous", campaign(t, connect(t, rdb), "b").Previous.Client, crashed.Identity())
}

func TestALoneLeaderThatResignedLeadsAgainAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := core.NewInMemory()
		defer func() { expect.OK(t, c.Close()) }()
		expect.OK(t, campaign(t, c, "a").Resign(t.Context()))
		time.Sleep(time.Hour - time.Second)
		start := time.Now()
		expect.Equal(t, "previous", campaign(t, c, "b").Previous.Metadata["who"], "a")
		expect.Equal(t, "guard", time.Since(start), 0)
	})
}

func TestRedisKeepsAResignedLeaderForAnHour(t *testing.T) {
	t.Parallel()
	rdb := testserver.StartRedis(t).Client(t)
	c := connect(t, rdb, short)
	expect.OK(t, campaign(t, c, "a", core.WithGuard(0)).Resign(t.Context()))
	expect.Equal(t, "it is kept", rdb.PTTL(t.Context(), "qlock:l:e").Val() > time.Hour-testserver.Timeout, true)
	expect.Equal(t, "locks in use", len(collect(t, c.Locks(t.Context(), ""))), 0)
}
