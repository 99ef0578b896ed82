package topologies

import (
	"errors"
	"net"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// A mishap has a holder take the lock "k" on one server. It returns the lease,
// if it was granted, and the server that is the primary afterwards.
type mishap func(t *testing.T, opts []core.ClientOption) (*core.Lease, *testserver.Redis)

// restart brings the server back empty, while the one client that knew it cannot reach it.
func restart(t *testing.T, opts []core.ClientOption) (*core.Lease, *testserver.Redis) {
	server := testserver.StartRedis(t)
	server.StartReplica(t)
	link := testserver.NewProxy(t, server.Addr)
	holder := acquire(t, locktest.Client(t, link.Client(t), opts...), "k")
	link.Blackhole()
	restartEmpty(t, server)
	server.StartReplica(t)
	return holder, server
}

// laggingFailover promotes a replica that never heard of the grant. With
// partitioned, the old primary lives on and the holder goes on renewing there.
func laggingFailover(partitioned bool) mishap {
	return func(t *testing.T, opts []core.ClientOption) (*core.Lease, *testserver.Redis) {
		primary := testserver.StartRedis(t)
		replica := primary.StartReplica(t)
		replica.StartReplica(t) // which confirms grants after the promotion
		link := testserver.NewProxy(t, primary.Addr)
		host, port, _ := net.SplitHostPort(link.Addr)
		replica.Do(t, "replicaof", host, port)
		locks := locktest.Client(t, primary.Client(t), opts...)
		testserver.Eventually(t, "the replica follows through the proxy", func() bool { return replica.Info(t, "master_link_status") == "up" })
		release(t, acquire(t, locks, "warm-up"))

		link.Blackhole()
		holder, err := locks.Acquire(t.Context(), "k")
		if err != nil && !errors.Is(err, core.ErrUnavailable) {
			t.Fatal(err)
		}
		if !partitioned {
			primary.Kill()
		}
		replica.Do(t, "replicaof", "no", "one")
		return holder, replica
	}
}

func TestWhichOverlapEachModePrevents(t *testing.T) {
	t.Parallel()
	const liveness = 4 * time.Second
	plain := []core.ClientOption{core.WithLivenessTimeout(liveness)}
	modes := map[string][]core.ClientOption{
		"default":  plain,
		"replicas": {plain[0], core.WithReplicas(1)},
		"strict":   {plain[0], core.WithQuarantine()},
		"off":      {plain[0], core.WithoutQuarantine()},
	}
	for name, test := range map[string]struct {
		mishap mishap
		safe   map[string]bool
	}{
		"restart that nobody sees": {restart, map[string]bool{"strict": true}},
		"promotion after a crash":  {laggingFailover(false), map[string]bool{"default": true, "replicas": true, "strict": true}},
		"promotion in a partition": {laggingFailover(true), map[string]bool{"replicas": true}},
	} {
		for mode, opts := range modes {
			t.Run(name+"/"+mode, func(t *testing.T) {
				t.Parallel()
				holder, primary := test.mishap(t, opts)
				overlap := holder != nil && succeed(t, locktest.Client(t, primary.Client(t), opts...), holder)
				if overlap == test.safe[mode] {
					t.Errorf("two holders at once: %v", overlap)
				}
			})
		}
	}
}

func TestAConfirmedHolderKeepsItsLockThroughAFailover(t *testing.T) {
	t.Parallel()
	primary := testserver.StartRedis(t)
	replica := primary.StartReplica(t)
	a, b := locktest.Client(t, primary.Client(t), patient, core.WithReplicas(1)), locktest.Client(t, primary.Client(t), patient, core.WithReplicas(1))
	holder := acquire(t, a, "k")
	holder = passOn(t, holder, enqueue(t, b, "k"))
	primary.Kill()
	replica.Do(t, "replicaof", "no", "one")
	if info := listed(t, locktest.Client(t, replica.Client(t)), "k")["k"]; !info.Locked || info.Holder.Token != holder.Token() {
		t.Errorf("the new primary has %+v", info)
	}
}

func TestTheQuarantineCatchesARestartUnderARunningClient(t *testing.T) {
	t.Parallel()
	const liveness = 2 * time.Second
	server := testserver.StartRedis(t)
	locks := locktest.Client(t, server.Client(t), core.WithQuarantine(), core.WithLivenessTimeout(liveness))
	release(t, acquire(t, locks, "k"))
	server.Kill()
	killed := time.Now()
	server.Start(t)
	reconnect(t, "k", locks)
	if took := time.Since(killed); took < liveness {
		t.Errorf("a lock was granted %v after the restart", took)
	}
	// Once it is over, it is over for a new client too.
	lease, err := locktest.Client(t, server.Client(t), core.WithQuarantine(), core.WithLivenessTimeout(liveness/2)).TryAcquire(t.Context(), "k")
	expect.OK(t, err)
	release(t, lease)
}
