package core_test

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

const (
	crashLiveness = 4 * time.Second
	increments    = 100
)

var roles = testserver.Roles{
	// count increments a counter with a separate read and write.
	"count": role(func(ctx context.Context, c *core.Client, rdb *redis.Client) error {
		for range increments {
			if err := c.Do(ctx, "k", func(ctx context.Context) error {
				n, _ := rdb.Get(ctx, "counter").Int()
				return rdb.Set(ctx, "counter", n+1, 0).Err()
			}); err != nil {
				return err
			}
		}
		return nil
	}),
	"hold": role(func(ctx context.Context, c *core.Client, _ *redis.Client) error {
		return c.Do(ctx, "k", func(ctx context.Context) error {
			fmt.Println("held")
			<-ctx.Done()
			return nil
		}, core.WithTTL(time.Hour))
	}),
	"wait": role(func(ctx context.Context, c *core.Client, _ *redis.Client) error {
		for range 49 {
			begin(ctx, c, "k")
		}
		return c.Do(ctx, "k", nothing)
	}),
}

func role(play func(context.Context, *core.Client, *redis.Client) error) func([]string) error {
	return func(args []string) error {
		rdb := redis.NewClient(&redis.Options{Addr: args[0]})
		c, err := core.New(rdb, core.WithLivenessTimeout(crashLiveness))
		if err != nil {
			return err
		}
		return play(context.Background(), c, rdb)
	}
}

func healsInTime(t *testing.T, killed time.Time) {
	t.Helper()
	if took := time.Since(killed); took > crashLiveness*13/10 {
		t.Errorf("the lock moved on after %v, with a liveness timeout of %v", took, crashLiveness)
	}
}

func TestProcessesLoseNoIncrementAndOutliveAKilledHolder(t *testing.T) {
	t.Parallel()
	const counters = 3
	server := testserver.StartRedis(t)
	rdb := server.Client(t)
	c := connect(t, rdb)
	victim := testserver.StartChild(t, "hold", server.Addr)
	expect.Equal(t, "the victim says", victim.Line(t), "held")
	var children []*testserver.Child
	for range counters {
		children = append(children, testserver.StartChild(t, "count", server.Addr))
	}
	awaitWaiters(t, c, "k", counters)

	victim.Kill()
	killed := time.Now()
	testserver.Eventually(t, "the others go on", func() bool { return rdb.Exists(t.Context(), "counter").Val() == 1 })
	healsInTime(t, killed)
	for _, child := range children {
		expect.OK(t, child.Wait(t))
	}
	expect.Equal(t, "counter", rdb.Get(t.Context(), "counter").Val(), strconv.Itoa(counters*increments))
}

func TestFiftyDeadWaitersShowAsAZombieAndCostOneTimeout(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	c := connect(t, server.Client(t))
	lease := hold(t, c, "k")
	victim := testserver.StartChild(t, "wait", server.Addr)
	awaitWaiters(t, c, "k", 50)
	victim.Kill()
	killed := time.Now()

	expect.OK(t, lease.Release(t.Context()))
	next := begin(t.Context(), connect(t, server.Client(t), core.WithLivenessTimeout(crashLiveness)), "k")
	testserver.Eventually(t, "the dead process alone is a zombie", func() bool {
		clients, err := c.Clients(t.Context(), "")
		expect.OK(t, err)
		return len(clients) == 2 && clients[0].Zombie != clients[1].Zombie
	})
	next.granted(t)
	healsInTime(t, killed)
}
