package topologies

import (
	"context"
	"errors"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// brief is a liveness timeout that these tests can wait out.
const brief = 3 * time.Second

func briefClient(t *testing.T, rdb redis.UniversalClient, opts ...core.ClientOption) *core.Client {
	return locktest.Client(t, rdb, append(slices.Clip(opts), core.WithLivenessTimeout(brief))...)
}

// cutOffHolder returns a lease on "k" whose client can no longer reach the server.
func cutOffHolder(t *testing.T, server *testserver.Redis) *core.Lease {
	link := testserver.NewProxy(t, server.Addr)
	holder := acquire(t, briefClient(t, link.Client(t)), "k")
	link.Blackhole()
	return holder
}

func restartEmpty(t *testing.T, server *testserver.Redis) {
	server.Kill()
	server.Wipe(t)
	server.Start(t)
}

// succeed takes the lock of holder as soon as it can, and reports whether both then hold it.
func succeed(t *testing.T, locks *core.Client, holder *core.Lease) (overlap bool) {
	t.Helper()
	var successor *core.Lease
	testserver.Eventually(t, "the lock is granted again", func() bool {
		successor, _ = locks.Acquire(t.Context(), holder.Name(), core.WithWait(testserver.Timeout))
		return successor != nil
	})
	if successor.Token() <= holder.Token() {
		t.Errorf("token %d follows %d", successor.Token(), holder.Token())
	}
	return holder.Context().Err() == nil
}

func expectNoOverlap(t *testing.T, locks *core.Client, holder *core.Lease) {
	t.Helper()
	if succeed(t, locks, holder) {
		t.Error("two hold the lock")
	}
}

func TestAClientThatKnewTheServerWaitsAfterARestartAndHasOthersWait(t *testing.T) {
	t.Parallel()
	for name, rules := range map[string]string{"with INFO": "+@all", "without INFO": "-info", "without Pub/Sub": "resetchannels"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testserver.StartRedis(t, "--user", "default", "on", "nopass", "~*", "&*", "+@all", rules)
			witness := briefClient(t, server.Client(t))
			release(t, acquire(t, witness, "other"))
			holder := cutOffHolder(t, server)
			restartEmpty(t, server)
			testserver.Eventually(t, "the witness is back", func() bool {
				_, err := witness.Inspect(t.Context(), "other")
				return err == nil
			})
			expectNoOverlap(t, briefClient(t, server.Client(t)), holder)
		})
	}
}

func TestAHolderThatReachesARestartedServerHoldsNewClientsBack(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	// With so small a pool, the driver soon stops dialling for a second at a time.
	rdb := closing(t, redis.NewClient(&redis.Options{Addr: server.Addr, PoolSize: 1}))
	locks := locktest.Client(t, rdb, patient)
	handOffByNotification(t, locks, locks, "other", server)
	acquire(t, locks, "k")
	server.Kill()
	for range 3 {
		_ = rdb.Ping(t.Context())
	}
	server.Start(t)

	_, err := briefClient(t, server.Client(t)).TryAcquire(t.Context(), "k")
	if busy, ok := errors.AsType[*core.BusyError](err); !ok || busy.RetryAfter < time.Minute || !strings.Contains(err.Error(), "lost data") {
		t.Errorf("got %v, want to wait for the holder's timeout", err)
	}
}

func TestANewClientWaitsAfterARestartFromAnOldSnapshot(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	release(t, acquire(t, briefClient(t, server.Client(t)), "other"))
	server.Do(t, "save")
	holder := cutOffHolder(t, server)
	server.Kill()
	server.Start(t)
	expectNoOverlap(t, briefClient(t, server.Client(t)), holder)
}

func TestAnAddressThatMovesToAnotherServerIsALoss(t *testing.T) {
	t.Parallel()
	first, second := testserver.StartRedis(t), testserver.StartRedis(t)
	release(t, acquire(t, briefClient(t, second.Client(t)), "other"))
	var addr atomic.Pointer[string]
	addr.Store(&first.Addr)
	locks := briefClient(t, closing(t, redis.NewClient(&redis.Options{Addr: first.Addr, Dialer: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, *addr.Load())
	}})))
	holder := cutOffHolder(t, first)
	release(t, acquire(t, locks, "other"))
	addr.Store(&second.Addr)
	first.Kill()
	expectNoOverlap(t, locks, holder)
}

func TestARestartedPrimaryOfAClusterHoldsUpOnlyItsOwnLocks(t *testing.T) {
	t.Parallel()
	c := testserver.StartCluster(t, 2, false)
	locks := locktest.Client(t, clusterClient(t, c), patient)
	lost, kept := nameOn(t, c, c.Shards[0], "k"), nameOn(t, c, c.Shards[1], "k")
	acquire(t, locks, lost)
	c.Shards[0].Primary.Kill()
	c.Shards[0].Primary.Start(t)
	for _, asker := range []*core.Client{locks, briefClient(t, clusterClient(t, c))} {
		var err error
		testserver.Eventually(t, "the primary answers", func() bool {
			_, err = asker.TryAcquire(t.Context(), lost)
			return !errors.Is(err, core.ErrUnavailable)
		})
		if !errors.Is(err, core.ErrBusy) {
			t.Errorf("the lost lock: %v", err)
		}
		reconnect(t, kept, asker)
	}
}

func TestWhatLosesNoDataHoldsNobodyUp(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t, "--maxmemory", "1gb", "--maxmemory-policy", "volatile-lru")
	locks := locktest.Client(t, server.Client(t), patient)
	for _, change := range []func(){
		func() {},
		func() { server.StartReplica(t) }, // which changes the replication id
		func() { server.Do(t, "script", "flush") },
		func() { server.Do(t, "config", "resetstat") },
		func() { server.Do(t, "client", "kill", "type", "normal") },
	} {
		change()
		release(t, locktest.Hold(t, locks, "k"))
		release(t, locktest.Hold(t, locktest.Client(t, server.Client(t), patient), "k"))
	}
}

func TestTheWaitOnANewServerSpendsNoneOfACallersTime(t *testing.T) {
	t.Parallel()
	for name, option := range map[string]core.Option{
		"a try": core.WithWait(0), "a short wait": core.WithWait(time.Millisecond), "failing open": core.FailOpen(), "no room": core.WithMaxWaiters(0),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			expect.OK(t, locktest.Client(t, testserver.StartRedis(t).Client(t)).Do(t.Context(), "k", func(ctx context.Context) error {
				if _, held := core.FromContext(ctx); !held {
					return errors.New("it ran unlocked")
				}
				return nil
			}, option))
		})
	}
}

func TestAServerThatCannotEvictIsSeldomAskedForInfo(t *testing.T) {
	t.Parallel()
	const pairs = 1000
	server := testserver.StartRedis(t)
	locks, start := locktest.Client(t, server.Client(t)), time.Now()
	for range pairs {
		release(t, acquire(t, locks, "k"))
	}
	if asked, allowed := server.Count(t, "cmdstat_info"), 20+int(10*time.Since(start).Seconds()); asked > allowed {
		t.Errorf("%d pairs ran INFO %d times, and may do so %d times", pairs, asked, allowed)
	}
}

func TestEventsGiveTheQuarantineAsTheReasonForAWait(t *testing.T) {
	t.Parallel()
	var reason core.WaitReason
	observer := core.ObserverFunc(func(_ context.Context, e core.Event) {
		if e.Kind == core.EventGaveUp {
			reason = e.Reason
		}
	})
	locks := locktest.Client(t, testserver.StartRedis(t).Client(t), patient, core.WithQuarantine(), core.WithObserver(observer))
	for _, wait := range []time.Duration{0, time.Millisecond} {
		reason = ""
		if _, err := locks.Acquire(t.Context(), "k", core.WithWait(wait)); reason != core.ReasonQuarantine {
			t.Errorf("a wait of %v gave up for the reason %q: %v", wait, reason, err)
		}
	}
}

func TestWorkDoesNotFailOpenDuringAQuarantine(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	locks := locktest.Client(t, server.Client(t), patient, core.WithBreaker(core.Breaker{Failures: 1, Cooldown: time.Hour}))
	ran := false
	failOpen := func() error {
		return locks.Do(t.Context(), "k", func(context.Context) error { ran = true; return nil }, core.FailOpen(), core.WithWait(0))
	}
	expect.OK(t, failOpen())
	server.Kill()
	expect.OK(t, failOpen()) // which opens the breaker
	server.Start(t)
	testserver.Eventually(t, "a listing shows the quarantine", func() bool {
		info, _ := locks.Inspect(t.Context(), "k")
		return info.Quarantine > 0
	})
	if ran = false; failOpen() == nil || ran {
		t.Error("the work ran")
	}
}

func startEvicting(t *testing.T) *testserver.Redis {
	return testserver.StartRedis(t, "--maxmemory", "4mb", "--maxmemory-policy", "volatile-ttl")
}

// overfill writes more than the server has room for, in keys that outlast a lock's.
func overfill(t *testing.T, rdb *redis.Client, tag string) {
	value := strings.Repeat("x", 64<<10)
	for i := range 100 {
		rdb.Set(t.Context(), tag+strconv.Itoa(i), value, time.Hour)
	}
}

func TestAnEvictedLockHasNoSecondHolder(t *testing.T) {
	t.Parallel()
	for name, knew := range map[string]bool{"a client that knew the server": true, "a new client": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := startEvicting(t)
			rdb := server.Client(t)
			sink, logs := observer.New(zap.WarnLevel)
			holder, locks := cutOffHolder(t, server), briefClient(t, rdb, core.WithLogger(zap.New(sink)))
			if knew {
				release(t, acquire(t, locks, "other"))
			}
			testserver.Eventually(t, "the lock is evicted", func() bool {
				overfill(t, rdb, "filler")
				return rdb.Exists(t.Context(), key("k")).Val() == 0
			})
			server.Do(t, "config", "set", "maxmemory", "1gb")
			expectNoOverlap(t, locks, holder)
			release(t, locktest.Hold(t, briefClient(t, rdb), "other")) // the wait is over for all
			if n := logs.FilterField(zap.String("cause", "it has evicted keys")).Len(); n != 1 {
				t.Errorf("the log tells of the eviction %d times", n)
			}
		})
	}
}

func TestAServerThatKeepsEvictingRefusesLocksAndStillServesTheCache(t *testing.T) {
	t.Parallel()
	server := startEvicting(t)
	rdb := server.Client(t)
	locks := locktest.Client(t, rdb, core.WithLivenessTimeout(time.Second), core.WithLogger(zap.NewNop()))
	overfill(t, rdb, "filler")
	refused := make(chan error, 1)
	go func() {
		refused <- locks.Do(t.Context(), "k", func(context.Context) error { return nil }, core.FailOpen())
	}()
	testserver.Eventually(t, "the waiter is refused", func() bool {
		overfill(t, rdb, "filler")
		return len(refused) > 0
	})
	err := <-refused
	if !errors.Is(err, core.ErrRefused) || !strings.Contains(err.Error(), "noeviction") || !strings.Contains(err.Error(), "WithoutQuarantine") {
		t.Fatalf("got %v", err)
	}

	server.Do(t, "config", "set", "maxmemory", "1gb")
	release(t, locktest.Hold(t, locktest.Client(t, rdb, core.WithoutQuarantine()), "k"))
	reconnect(t, "k", locks)

	// An eviction has patient clients wait for minutes.
	server.Do(t, "config", "set", "maxmemory", "4mb")
	overfill(t, rdb, "more")
	server.Do(t, "config", "set", "maxmemory", "1gb")
	a, b := locktest.Client(t, rdb, patient), locktest.Client(t, rdb, patient)
	newCaches(a, b, rdb).expectLoads(t, "k", 1)
	if _, err := a.TryAcquire(t.Context(), "k"); !errors.Is(err, core.ErrBusy) {
		t.Errorf("a lock beside the cache: %v", err)
	}
}

func TestCheckSaysWhatAHiddenInfoLeavesUncovered(t *testing.T) {
	t.Parallel()
	for name, rdb := range map[string]*redis.Client{
		"by an ACL":   testserver.StartRedis(t).ClientAs(t, "~* &* +@all -info"),
		"by renaming": testserver.StartRedis(t, "--rename-command", "info", "").Client(t),
	} {
		locks := locktest.Client(t, rdb)
		handOff(t, locks, locks, "k")
		findings, err := locks.Check(t.Context())
		expect.OK(t, err)
		if !slices.ContainsFunc(findings, func(f core.Finding) bool {
			return strings.Contains(f.Detail, "INFO") && strings.Contains(f.Detail, "eviction")
		}) {
			t.Errorf("%s: %+v", name, findings)
		}
	}
}

func TestAHolderWithoutPubSubHoldsNewClientsBackAfterARestart(t *testing.T) {
	t.Parallel()
	for _, rule := range []string{"-@pubsub", "resetchannels", "-publish"} {
		t.Run(rule, func(t *testing.T) {
			t.Parallel()
			server := testserver.StartRedis(t, "--user", "default", "on", "nopass", "~*", "&*", "+@all", rule)
			holder := acquire(t, locktest.Client(t, server.Client(t), patient), "k")
			restartEmpty(t, server)
			if _, err := briefClient(t, server.Client(t)).TryAcquire(t.Context(), "k"); !errors.Is(err, core.ErrBusy) {
				t.Errorf("got %v, want a quarantine", err)
			}
			testserver.Receive(t, holder.Context().Done())
		})
	}
}

func TestAHolderWithALongTimeoutStopsWithinTheQuarantineOfOthers(t *testing.T) {
	t.Parallel()
	server := startEvicting(t)
	rdb := server.Client(t)
	long := locktest.Client(t, server.Client(t), patient)
	handOffByNotification(t, long, long, "other", server)
	holder := acquire(t, long, "k")
	testserver.Eventually(t, "the lock is evicted", func() bool {
		overfill(t, rdb, "filler")
		return rdb.Exists(t.Context(), key("k")).Val() == 0
	})
	server.Do(t, "config", "set", "maxmemory", "1gb")
	// If the holder's client is the first to notice, the quarantine outlasts this wait.
	_, err := locktest.Client(t, rdb, core.WithLivenessTimeout(5*time.Second)).Acquire(t.Context(), "k", core.WithWait(6*time.Second))
	if holder.Context().Err() == nil {
		t.Errorf("the holder goes on, and the next got %v", err)
	}
}

func TestCheckNamesThePrimaryThatIsInQuarantine(t *testing.T) {
	t.Parallel()
	c := testserver.StartCluster(t, 2, false)
	witness, restarted := locktest.Client(t, clusterClient(t, c), patient), c.Shards[1].Primary
	acquire(t, witness, nameOn(t, c, c.Shards[1], "k"))
	restarted.Kill()
	restarted.Start(t)
	locks := locktest.Client(t, clusterClient(t, c))
	testserver.Eventually(t, "the finding", func() bool {
		findings, _ := locks.Check(t.Context())
		findings = slices.DeleteFunc(findings, func(f core.Finding) bool { return f.Topic != "quarantine" })
		return len(findings) == 1 && findings[0].Node == restarted.Addr && strings.Contains(findings[0].Detail, "restarted")
	})
}
