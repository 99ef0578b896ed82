package core_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestWithoutALoggerAnObserversPanicIsLogged(t *testing.T) {
	log := locktest.CaptureLog(t)
	c := core.NewInMemory(core.WithObserver(core.ObserverFunc(func(context.Context, core.Event) { panic("boom") })))
	defer c.Close()
	for range 500 {
		expect.OK(t, c.Do(t.Context(), "k", nothing))
	}
	log.Want(t, `level=ERROR msg="qlock: an observer panicked" panic=boom`)
	if lines := strings.Count(log.String(), "\n"); lines > 200 {
		t.Errorf("1,000 panics flooded the log with %d lines", lines)
	}
}

func TestWithoutALoggerAnOutageThatNoCallerSeesIsLogged(t *testing.T) {
	proxy := testserver.NewProxy(t, testserver.StartRedis(t).Addr)
	proxy.Blackhole()
	rdb := redis.NewClient(&redis.Options{Addr: proxy.Addr})
	t.Cleanup(func() { _ = rdb.Close() })
	log, c := locktest.CaptureLog(t), connect(t, rdb, core.WithBreaker(core.Breaker{Timeout: 50 * time.Millisecond}))
	t.Cleanup(proxy.Resume)

	expect.Is(t, c.Do(t.Context(), "returned", nothing), core.ErrUnavailable)
	expect.OK(t, c.Do(t.Context(), "open", nothing, core.FailOpen()))
	newSystem(t, c, nil).putBack("1", core.ErrUnavailable)
	log.Want(t, `msg="qlock: lock unlocked" lock=open`)
	log.Want(t, `msg="qlock: lock gave_up" lock=k`)
	expect.Equal(t, "a returned error is logged too", strings.Contains(log.String(), "lock=returned"), false)
}

func TestWithoutALoggerAJobThatOutlivesItsLeaseIsLogged(t *testing.T) {
	log := locktest.CaptureLog(t)
	inBubble(t, func(t *testing.T, c *core.Client) {
		outlive := func(context.Context) error {
			time.Sleep(time.Minute)
			return nil
		}
		expect.Is(t, c.Do(t.Context(), "returned", outlive, core.WithTTL(time.Second)), core.ErrExpired)
		expect.Equal(t, "the log", log.String(), "")
		expect.OK(t, newSystem(t, c, nil).Do(t.Context(), "k", jobdriver.Delivery{Job: jobdriver.Job{ID: "1"}}, outlive, core.WithTTL(time.Second)))
	})
	log.Want(t, `msg="qlock: lock expired" lock=k`)
}
