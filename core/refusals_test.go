package core_test

import (
	"context"
	"crypto/rand"
	"errors"
	"log"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func mentions(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(strings.ToLower(err.Error()), strings.ToLower(text)) {
		t.Fatalf("got error %v, want one that mentions %q", err, text)
	}
}

func TestARequestThatFailsHalfWayLeavesTheLockAsItWas(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	rdb := server.Client(t)
	c := connect(t, rdb)
	for _, denied := range []string{"zadd", "zlexcount", "zrange", "pexpire", "set", "del", "zrem"} {
		t.Run(denied, func(t *testing.T) {
			name := rand.Text()
			lease := hold(t, c, name)
			if denied == "zrem" { // a lock's first waiter does not need it
				enqueue(t, c, name)
			}
			_, err := connect(t, server.ClientAs(t, "~* &* +@all -"+denied)).Acquire(timeout(t, time.Minute), name)
			_, busy := c.TryAcquire(t.Context(), name)
			expect.Is(t, busy, core.ErrBusy)
			expect.Equal(t, "the key expires", rdb.PTTL(t.Context(), "qlock:l:"+name).Val() > 0, true)
			expect.Is(t, err, core.ErrRefused)
			mentions(t, err, "("+denied+")")
			expect.OK(t, lease.Release(t.Context()))
		})
	}
}

func TestARefusalNeverFailsOpenAndCostsAJobNoAttempt(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	hold(t, connect(t, server.Client(t)), "k")
	client := func(options redis.Options) *redis.Client {
		options.Addr = server.Addr
		rdb := redis.NewClient(&options)
		t.Cleanup(func() { _ = rdb.Close() })
		return rdb
	}
	for cause, rdb := range map[string]*redis.Client{
		"evalsha":      server.ClientAs(t, "~* &* +@all -@scripting"),
		"time":         server.ClientAs(t, "~* &* +@all -time"),
		"zadd":         server.ClientAs(t, "~* &* +@all -zadd"),
		"key":          server.ClientAs(t, "~other:* &* +@all"),
		"WRONGPASS":    client(redis.Options{Username: "nobody", Password: "wrong"}),
		"out of range": client(redis.Options{DB: 99}),
	} {
		t.Run(cause, func(t *testing.T) {
			c := connect(t, rdb)
			for range 5 { // more than would open the breaker
				err := c.Do(t.Context(), "k", func(context.Context) error { return errors.New("it ran unlocked") }, core.FailOpen())
				mentions(t, err, cause)
				expect.Is(t, err, core.ErrRefused)
				expect.Equal(t, "it passes for an outage", errors.Is(err, core.ErrUnavailable), false)
			}
			newSystem(t, c, nil).putBack("1", core.ErrRefused, core.FailOpen())
		})
	}
}

func TestAFullServerDoesNotFailOpen(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	c := connect(t, server.Client(t))
	hold(t, c, "held")
	server.Do(t, "config", "set", "maxmemory", "1")
	for _, name := range []string{"free", "held", "free", "held", "free"} {
		err := c.Do(timeout(t, 5*time.Second), name, func(context.Context) error { return errors.New("it ran unlocked") }, core.FailOpen())
		mentions(t, err, "OOM")
		expect.Is(t, err, core.ErrRefused, core.ErrUnavailable)
	}
}

func TestOneForbiddenKeyFailsNoOtherInItsBatch(t *testing.T) {
	t.Parallel()
	c := connect(t, testserver.StartRedis(t).ClientAs(t, "~qlock:l:mine* ~qlock:e:* &* +@all"))
	collect(t, c.Locks(t.Context(), "")) // by now it knows that keys may share a call
	var wg sync.WaitGroup
	for i := range 200 {
		wg.Go(func() {
			name := []string{"mine", "theirs"}[i%2] + strconv.Itoa(i)
			if err := c.Do(t.Context(), name, nothing); (err == nil) != (i%2 == 0) {
				t.Errorf("%s: %v", name, err)
			}
		})
	}
	wg.Wait()
}

func TestRefusedRenewalsEndALeaseAndAWaitWithTheirCause(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	rdb := server.ClientAs(t, "~* &* +@all")
	c := connect(t, rdb, short)
	lease := hold(t, c, "k")
	waiter := enqueue(t, c, "k")
	server.Do(t, "acl", "setuser", rdb.Options().Username, "-evalsha")
	ends(t, lease, core.ErrLost)
	mentions(t, context.Cause(lease.Context()), "evalsha")
	waiter.failed(t, core.ErrRefused)
}

// lines is a writer that passes each write on.
type lines chan string

func (l lines) Write(p []byte) (int, error) {
	l <- string(p)
	return len(p), nil
}

// It changes the default logger, and so does not run in parallel.
func TestWithoutALoggerARefusalGoesToSlog(t *testing.T) {
	logged := make(lines, 100)
	defer log.SetOutput(log.Writer())
	log.SetOutput(logged) // where slog's default logger writes
	c := connect(t, testserver.StartRedis(t).ClientAs(t, "~* &* +@all -@scripting"))
	for range 3 {
		expect.Is(t, c.Do(t.Context(), "k", nothing), core.ErrRefused)
	}
	mentions(t, errors.New(testserver.Receive(t, logged)), "NOPERM")
	expect.OK(t, c.Close())
	expect.Equal(t, "further lines", len(logged), 0)
}

// Redis says why it hangs up, but go-redis reports only that it did.
func TestAServerThatTurnsAClientAwayDoesNotFailOpen(t *testing.T) {
	t.Parallel()
	for cause, setting := range map[string][]string{"NOAUTH": {"requirepass", "secret"}, "max number of clients": {"maxclients", "1"}} {
		t.Run(cause, func(t *testing.T) {
			server := testserver.StartRedis(t)
			admin := server.Client(t).Conn()
			defer admin.Close()
			expect.OK(t, admin.ConfigSet(t.Context(), setting[0], setting[1]).Err())
			c := connect(t, server.Client(t))
			var wg sync.WaitGroup
			for i := range 40 {
				wg.Go(func() {
					err := c.Do(t.Context(), strconv.Itoa(i), nothing, core.FailOpen())
					if !errors.Is(err, core.ErrRefused) {
						t.Errorf("got %v", err)
					}
				})
			}
			wg.Wait()
		})
	}
}

func TestALocksNameCannotMakeARefusalAnOutage(t *testing.T) {
	t.Parallel()
	c := connect(t, testserver.StartRedis(t, "--rename-command", "evalsha", "").Client(t))
	expect.Is(t, c.Do(t.Context(), "upstream LOADING", nothing, core.FailOpen()), core.ErrRefused)
}

func TestParkedJobsMoveOnInAFullServer(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	gone := connect(t, server.Client(t), short)
	s := newSystem(t, connect(t, server.Client(t)), nil)
	hold(t, gone, "k")
	s.putBack("1", nil)
	server.Do(t, "config", "set", "maxmemory", "1")
	expect.OK(t, gone.Close())
	s.runs("1")
}
