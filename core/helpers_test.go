package core_test

import (
	"context"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/sqltest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestMain(m *testing.M) {
	testserver.RunRole(roles)
	goleak.VerifyTestMain(m)
}

// A test that has short liveness sees a crash heal. In one that has long
// liveness, only a notification or a release can be what moved the lock in time.
const shortLiveness = 2 * time.Second

var (
	short = core.WithLivenessTimeout(shortLiveness)
	long  = core.WithLivenessTimeout(time.Hour)
)

// withUsual puts the options that test clients have in common before opts.
func withUsual(opts []core.ClientOption) []core.ClientOption {
	return append([]core.ClientOption{long, locktest.ReportQueued}, opts...)
}

func connect(t *testing.T, rdb redis.UniversalClient, opts ...core.ClientOption) *core.Client {
	t.Helper()
	c, err := core.New(rdb, withUsual(opts)...)
	expect.OK(t, err)
	t.Cleanup(func() { expect.OK(t, c.Close()) })
	return c
}

// opener returns a client. On Redis and SQLite each call gives a new one on the same
// locks; in memory, where locks live in their client, all give the first.
type opener func(opts ...core.ClientOption) *core.Client

func onEachStore(t *testing.T, test func(t *testing.T, open opener)) {
	t.Helper()
	t.Parallel()
	t.Run("redis", func(t *testing.T) {
		rdb := testserver.StartRedis(t).Client(t)
		test(t, func(opts ...core.ClientOption) *core.Client { return connect(t, rdb, opts...) })
	})
	t.Run("sqlite", func(t *testing.T) {
		db := sqltest.SQLite.Start(t)
		test(t, func(opts ...core.ClientOption) *core.Client {
			return db.Client(t, withUsual(opts)...)
		})
	})
	t.Run("memory", func(t *testing.T) {
		var c *core.Client
		test(t, func(opts ...core.ClientOption) *core.Client {
			if c == nil {
				c = core.NewInMemory(withUsual(opts)...)
				t.Cleanup(func() { expect.OK(t, c.Close()) })
			}
			return c
		})
	})
}

// faulty is a Redis with one client that reaches it directly, and a proxy
// through which to reach it badly.
type faulty struct {
	*testserver.Proxy
	rdb    *redis.Client
	direct *core.Client
}

func newFaulty(t *testing.T, opts ...core.ClientOption) (faulty, *core.Client) {
	t.Helper()
	t.Parallel()
	server := testserver.StartRedis(t)
	f := faulty{Proxy: testserver.NewProxy(t, server.Addr), rdb: server.Client(t)}
	f.direct = connect(t, f.rdb, opts...)
	rdb := f.Client(t)
	c := connect(t, rdb, opts...)
	t.Cleanup(f.Resume)
	// The first call loads the script, which on a busy machine can outlast a test's short time-out.
	testserver.Eventually(t, "a first lock", func() bool { return c.Do(t.Context(), "warm-up", nothing) == nil })
	// A new connection needs replies to get going, so the pool is filled first.
	conns := make([]*redis.Conn, 6)
	for i := range conns {
		conns[i] = rdb.Conn()
		expect.OK(t, conns[i].Ping(t.Context()).Err())
	}
	for _, conn := range conns {
		expect.OK(t, conn.Close())
	}
	return f, c
}

func hold(t *testing.T, c *core.Client, name string, opts ...core.Option) *core.Lease {
	t.Helper()
	lease, err := c.Acquire(timeout(t, time.Minute), name, opts...)
	expect.OK(t, err)
	return lease
}

func timeout(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func inspect(t *testing.T, c *core.Client, name string) core.LockInfo {
	t.Helper()
	info, err := c.Inspect(t.Context(), name)
	expect.OK(t, err)
	return info
}

func collect[T any](t *testing.T, seq iter.Seq2[T, error]) (all []T) {
	t.Helper()
	for item, err := range seq {
		expect.OK(t, err)
		all = append(all, item)
	}
	return all
}

// ticket is a wait that goes on in the background.
type ticket chan result

type result struct {
	lease *core.Lease
	err   error
}

func (k ticket) acquire(ctx context.Context, c *core.Client, name string, opts []core.Option) error {
	lease, err := c.Acquire(ctx, name, opts...)
	k <- result{lease, err}
	return err
}

func begin(ctx context.Context, c *core.Client, name string, opts ...core.Option) ticket {
	done := make(ticket, 1)
	go func() { _ = done.acquire(ctx, c, name, opts) }()
	return done
}

// enqueue returns once the request is in line.
func enqueue(t *testing.T, c *core.Client, name string, opts ...core.Option) ticket {
	t.Helper()
	done := make(ticket, 1)
	locktest.Enqueue(t, func(ctx context.Context) error { return done.acquire(ctx, c, name, opts) })
	return done
}

func awaitWaiters(t *testing.T, c *core.Client, name string, n int) {
	t.Helper()
	testserver.Eventually(t, strconv.Itoa(n)+" wait", func() bool { return inspect(t, c, name).Waiting == n })
}

func (k ticket) granted(t *testing.T) *core.Lease {
	t.Helper()
	r := testserver.Receive(t, k)
	expect.OK(t, r.err)
	return r.lease
}

func (k ticket) failed(t *testing.T, targets ...error) {
	t.Helper()
	expect.Is(t, testserver.Receive(t, k).err, targets...)
}

func ends(t *testing.T, lease *core.Lease, cause error) {
	t.Helper()
	testserver.Receive(t, lease.Context().Done())
	expect.Is(t, context.Cause(lease.Context()), cause)
}

// outlast returns once a timed lock of d, taken now, has run out: Redis itself
// shows that so much time has passed.
func outlast(t *testing.T, c *core.Client, d time.Duration) {
	t.Helper()
	hold(t, c, "hourglass", core.WithTTL(d))
	expect.OK(t, hold(t, c, "hourglass").Release(t.Context()))
}

// stat sums the numbers that follow pattern in a section of INFO.
func stat(t *testing.T, rdb *redis.Client, section, pattern string) (sum int) {
	t.Helper()
	info, err := rdb.Info(t.Context(), section).Result()
	expect.OK(t, err)
	for _, match := range regexp.MustCompile(pattern+`(\d+)`).FindAllStringSubmatch(info, -1) {
		n, _ := strconv.Atoi(match[1])
		sum += n
	}
	return sum
}

func scriptCalls(t *testing.T, rdb *redis.Client) int {
	t.Helper()
	return stat(t, rdb, "commandstats", `cmdstat_eval(?:sha)?:calls=`)
}

// recorder is an observer that keeps what it hears.
type recorder struct {
	mu     sync.Mutex
	events []core.Event
}

func (r *recorder) Observe(_ context.Context, e core.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, e)
}

func (r *recorder) of(kind core.EventKind) []core.Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.events), func(e core.Event) bool { return e.Kind != kind })
}

func (r *recorder) await(t *testing.T, kind core.EventKind) core.Event {
	t.Helper()
	testserver.Eventually(t, "event "+kind.String(), func() bool { return len(r.of(kind)) > 0 })
	return r.of(kind)[0]
}
