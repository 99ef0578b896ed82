package topologies

import (
	"context"
	"flag"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/dedupe"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestMain(m *testing.M) {
	logging.Disable()
	_ = flag.Set("test.parallel", "4") // these tests mostly wait
	goleak.VerifyTestMain(m)
}

// With the patient timeout no renewal comes in time to hide a lost notification.
var patient = core.WithLivenessTimeout(10 * testserver.Timeout)

func closing[C interface{ Close() error }](t *testing.T, c C) C {
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func clusterClient(t *testing.T, c *testserver.Cluster) *redis.ClusterClient {
	return closing(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Addrs()}))
}

func key(name string) string { return "qlock:l:" + name }

// nameOn returns a lock name that shard serves.
func nameOn(t *testing.T, c *testserver.Cluster, shard *testserver.Shard, prefix string) string {
	t.Helper()
	for i := 0; ; i++ {
		if name := prefix + strconv.Itoa(i); c.Owner(c.Slot(t, key(name))) == shard {
			return name
		}
	}
}

func acquire(t *testing.T, locks *core.Client, name string, opts ...core.Option) *core.Lease {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testserver.Timeout)
	defer cancel()
	lease, err := locks.Acquire(ctx, name, opts...)
	expect.OK(t, err)
	return lease
}

func release(t *testing.T, lease *core.Lease) {
	t.Helper()
	expect.OK(t, lease.Release(t.Context()))
}

// waiter is a request that is in line.
type waiter struct {
	done  chan struct{}
	lease *core.Lease
	err   error
}

// enqueue returns once a new request for name is in line.
func enqueue(t *testing.T, locks *core.Client, name string) *waiter {
	t.Helper()
	w := &waiter{done: make(chan struct{})}
	locktest.Enqueue(t, func(ctx context.Context) error {
		defer close(w.done)
		w.lease, w.err = locks.Acquire(ctx, name)
		return w.err
	})
	return w
}

func (w *waiter) granted(t *testing.T) *core.Lease {
	t.Helper()
	testserver.Receive(t, w.done)
	expect.OK(t, w.err)
	return w.lease
}

// passOn releases holder, and returns the lease that w gets for it.
func passOn(t *testing.T, holder *core.Lease, w *waiter) *core.Lease {
	t.Helper()
	release(t, holder)
	next := w.granted(t)
	if next.Token() <= holder.Token() {
		t.Fatalf("token %d follows %d", next.Token(), holder.Token())
	}
	return next
}

// handOff passes the lock name from one client to the other.
func handOff(t *testing.T, from, to *core.Client, name string) {
	t.Helper()
	holder := acquire(t, from, name)
	release(t, passOn(t, holder, enqueue(t, to, name)))
}

// handOffByNotification is a handOff to a waiter that has stopped polling the servers.
// It needs patient clients.
func handOffByNotification(t *testing.T, from, to *core.Client, name string, servers ...*testserver.Redis) {
	t.Helper()
	holder := acquire(t, from, name)
	w := enqueue(t, to, name)
	awaitSilence(t, servers...)
	release(t, passOn(t, holder, w))
}

// awaitSilence waits until no script has run for several polls' time.
func awaitSilence(t *testing.T, servers ...*testserver.Redis) {
	t.Helper()
	calls, since := -1, time.Now()
	testserver.Eventually(t, "nobody polls", func() bool {
		if now := total(t, "cmdstat_evalsha", servers...) + total(t, "cmdstat_qlock.apply", servers...); now != calls {
			calls, since = now, time.Now()
		}
		return time.Since(since) > 300*time.Millisecond
	})
}

func total(t *testing.T, field string, servers ...*testserver.Redis) (sum int) {
	t.Helper()
	for _, server := range servers {
		sum += server.Count(t, field)
	}
	return sum
}

// reconnect waits until each client can take a lock again.
func reconnect(t *testing.T, name string, clients ...*core.Client) {
	t.Helper()
	for _, locks := range clients {
		testserver.Eventually(t, "the client works again", func() bool {
			return locks.Do(t.Context(), name, func(context.Context) error { return nil }, core.WithWait(0)) == nil
		})
	}
}

// outlast fails if a lease ends within d.
func outlast(t *testing.T, d time.Duration, leases ...*core.Lease) {
	t.Helper()
	<-time.After(d)
	for _, lease := range leases {
		expect.OK(t, context.Cause(lease.Context()))
	}
}

func listed(t *testing.T, locks *core.Client, prefix string) map[string]core.LockInfo {
	t.Helper()
	found := map[string]core.LockInfo{}
	for info, err := range locks.Locks(t.Context(), prefix) {
		expect.OK(t, err)
		found[info.Name] = info
	}
	return found
}

// parkJobs parks asynq tasks behind the held lock name. The function it returns
// waits until they have run, one at a time and long before their fallback delay.
func parkJobs(t *testing.T, locks *core.Client, name string) (await func()) {
	t.Helper()
	const n = 4
	system, _ := fleet.Asynq.Start(t)
	var ledger fleet.Ledger
	stop, err := system.Serve(fleet.Server{
		Workers: 2, Brisk: true, Locks: locks, Delivered: ledger.Deliver,
		Parking: []core.ParkOption{core.WithBackstop(time.Hour), core.WithWaitSlots(0)},
		Handle: func(ctx context.Context, job fleet.Job) error {
			defer ledger.Begin(job)()
			return fleet.Work(ctx, job)
		},
	})
	expect.OK(t, err)
	t.Cleanup(stop)
	expect.OK(t, system.Enqueue(t.Context(), fleet.Series(name, n, 5*time.Millisecond)...))
	testserver.Eventually(t, "the jobs are parked", func() bool {
		info, _ := locks.Inspect(t.Context(), name)
		return info.Parked == n
	})
	return func() {
		t.Helper()
		testserver.Eventually(t, "the jobs have run", func() bool { return len(ledger.Started()) == n })
		if peak := ledger.Peak(name); peak != 1 {
			t.Errorf("%d jobs ran at once", peak)
		}
	}
}

// caches is one cache as two processes see it.
type caches struct {
	both  [2]*dedupe.Cache[string]
	loads atomic.Int64
}

func newCaches(a, b *core.Client, rdb redis.UniversalClient) *caches {
	return &caches{both: [2]*dedupe.Cache[string]{
		dedupe.New[string](a, rdb, "reports", dedupe.WithTTL(time.Hour)),
		dedupe.New[string](b, rdb, "reports", dedupe.WithTTL(time.Hour)),
	}}
}

// get has both ask for key at once, and returns how many loads that took.
func (c *caches) get(t *testing.T, key string) int64 {
	t.Helper()
	before := c.loads.Load()
	var wg sync.WaitGroup
	for _, cache := range c.both {
		wg.Go(func() {
			value, err := cache.Get(t.Context(), key, func(context.Context) (string, error) {
				c.loads.Add(1)
				return "value of " + key, nil
			})
			if err != nil || value != "value of "+key {
				t.Errorf("Get(%q) = %q, %v", key, value, err)
			}
		})
	}
	wg.Wait()
	return c.loads.Load() - before
}

func (c *caches) expectLoads(t *testing.T, key string, want int64) {
	t.Helper()
	if got := c.get(t, key); got != want {
		t.Errorf("%q was loaded %d times, want %d", key, got, want)
	}
}

// exercise uses every kind of operation on locks.
func exercise(t *testing.T, a, b *core.Client) {
	t.Helper()
	ctx := t.Context()
	handOff(t, a, b, "mutex")

	timed := acquire(t, a, "timed", core.WithTTL(time.Hour))
	expect.OK(t, timed.Extend(ctx, time.Hour))
	if info := listed(t, b, "ti")["timed"]; !info.Locked || info.Holder.TTL != 2*time.Hour {
		t.Errorf("listed as %+v", info)
	}
	if n, err := b.ForceUnlock(ctx, "timed"); n != 1 || err != nil {
		t.Errorf("ForceUnlock = %d, %v", n, err)
	}

	holder := acquire(t, a, "jobs")
	await := parkJobs(t, b, "jobs")
	release(t, holder)
	await()
}

// dangers returns the topics on which Check warns.
func dangers(t *testing.T, locks *core.Client) (topics []string) {
	t.Helper()
	findings, err := locks.Check(t.Context())
	expect.OK(t, err)
	for _, f := range findings {
		if f.Danger {
			t.Logf("%s: %s", f.Topic, f.Detail)
			topics = append(topics, f.Topic)
		}
	}
	return topics
}
