package topologies

import (
	"errors"
	"net"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// A mishap has a holder take the lock "k" on one server. It returns the lease,
// if it was granted, and the server that is the primary afterwards.
type mishap func(t *testing.T, opts []core.ClientOption) (*core.Lease, *testserver.Redis)

// restart brings the server back empty, while the holder cannot reach it.
func restart(t *testing.T, opts []core.ClientOption) (*core.Lease, *testserver.Redis) {
	server := testserver.StartRedis(t)
	server.StartReplica(t)
	link := testserver.NewProxy(t, server.Addr)
	holder := acquire(t, locktest.Client(t, link.Client(t), opts...), "k")
	link.Blackhole()
	server.Kill()
	server.Wipe(t)
	server.Start(t)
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

func TestWhichOverlapEachStrongerModePrevents(t *testing.T) {
	t.Parallel()
	const liveness = 4 * time.Second
	plain := []core.ClientOption{core.WithLivenessTimeout(liveness)}
	modes := map[string][]core.ClientOption{
		"default":    plain,
		"replicas":   {plain[0], core.WithReplicas(1)},
		"quarantine": {plain[0], core.WithQuarantine()},
	}
	for name, test := range map[string]struct {
		mishap mishap
		safe   map[string]bool
	}{
		"restart without data":     {restart, map[string]bool{"quarantine": true}},
		"promotion after a crash":  {laggingFailover(false), map[string]bool{"replicas": true, "quarantine": true}},
		"promotion in a partition": {laggingFailover(true), map[string]bool{"replicas": true}},
	} {
		for mode, opts := range modes {
			t.Run(name+"/"+mode, func(t *testing.T) {
				t.Parallel()
				holder, primary := test.mishap(t, opts)
				var successor *core.Lease
				locks := locktest.Client(t, primary.Client(t), opts...)
				testserver.Eventually(t, "the lock is granted again", func() bool {
					successor, _ = locks.Acquire(t.Context(), "k", core.WithWait(2*liveness))
					return successor != nil
				})
				if overlap := holder != nil && holder.Context().Err() == nil; overlap == test.safe[mode] {
					t.Errorf("two holders at once: %v", overlap)
				}
				if holder != nil && successor.Token() <= holder.Token() {
					t.Errorf("token %d follows %d", successor.Token(), holder.Token())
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
	must(t, err)
	release(t, lease)
}
