package recipes

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/hibiken/asynq"
	"github.com/robfig/cron/v3"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// One replica runs each library. The second's clock is two ticks behind, so it comes to a
// tick long after the first has released its lock.
func TestEachTickFiresOnceDespiteSkew(t *testing.T) {
	r := newRig(t)
	var mu sync.Mutex
	fired, ran := map[int64]int{}, map[int64]int{}
	replica := func(skew time.Duration) func() {
		locks := locktest.Client(t, r.rdb)
		return func() {
			now := time.Now().Add(skew)
			count := func(counts map[int64]int) {
				mu.Lock()
				defer mu.Unlock()
				counts[now.Unix()]++
			}
			defer count(fired)
			oncePerTick(locks, "report", time.Second, func() time.Time { return now }, func(context.Context) error { count(ran); return nil })()
		}
	}
	robfig := cron.New(cron.WithSeconds())
	expect.OK(r, onRobfig(robfig, "* * * * * *", replica(0)))
	scheduler, err := gocron.NewScheduler()
	expect.OK(r, err)
	expect.OK(r, onGocron(scheduler, "* * * * * *", replica(-2*time.Second)))
	robfig.Start()
	scheduler.Start()
	testserver.Eventually(t, "both to fire for one tick", func() bool {
		mu.Lock()
		defer mu.Unlock()
		for _, n := range fired {
			if n >= 2 {
				return true
			}
		}
		return false
	})
	<-robfig.Stop().Done()
	expect.OK(r, scheduler.Shutdown())
	for tick := range fired {
		if ran[tick] != 1 {
			t.Errorf("tick %d ran %d times", tick, ran[tick])
		}
	}
}

func TestOneReplicaSchedulesAndTheNextTakesOver(t *testing.T) {
	r := newRig(t)
	replica := func(name string) (stop func()) {
		ctx, cancel := context.WithCancel(t.Context())
		locks, done := locktest.Client(t, r.rdb, core.WithLivenessTimeout(3*time.Second)), make(chan error)
		go func() {
			done <- scheduleWhileLeading(ctx, locks, r.rdb, "@every 1s", asynq.NewTask(name, nil, asynq.Queue(name)))
		}()
		return func() {
			cancel()
			if err := testserver.Receive(t, done); !errors.Is(err, context.Canceled) {
				t.Errorf("%s ended with %v", name, err)
			}
		}
	}
	enqueued := func(name string) int64 { return r.rdb.LLen(t.Context(), "asynq:{"+name+"}:pending").Val() }
	stopFirst := replica("first")
	testserver.Eventually(t, "the first to enqueue", func() bool { return enqueued("first") > 0 })
	defer replica("second")()
	testserver.Eventually(t, "the first to go on", func() bool { return enqueued("first") > 2 })
	if enqueued("second") > 0 {
		t.Error("both replicas schedule")
	}
	stopFirst()
	testserver.Eventually(t, "the second to enqueue", func() bool { return enqueued("second") > 0 })
}

func TestATickInAQuarantineIsNotSkipped(t *testing.T) {
	locks := locktest.Client(t, testserver.StartRedis(t).Client(t), core.WithQuarantine(), core.WithLivenessTimeout(3*time.Second))
	ran := false
	if oncePerTick(locks, "report", time.Hour, time.Now, func(context.Context) error { ran = true; return nil })(); !ran {
		t.Error("the tick was skipped")
	}
}
