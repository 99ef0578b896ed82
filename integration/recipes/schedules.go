package recipes

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"github.com/robfig/cron/v3"

	"github.com/queuedlock/qlock/core"
)

// oncePerTick returns a function that runs job unless another replica has run it for the
// same tick. now is this replica's clock, and ticks fall on multiples of period.
func oncePerTick(locks *core.Client, name string, period time.Duration, now func() time.Time, job func(context.Context) error) func() {
	const maxSkew = 10 * time.Minute
	return func() {
		tick := fmt.Sprint("cron:", name, ":", now().Truncate(period).Unix())
		for {
			err := locks.Do(context.Background(), tick, job, core.WithRate(1, maxSkew), core.WithWait(0))
			busy, isBusy := errors.AsType[*core.BusyError](err)
			if err != nil && !isBusy {
				slog.Error("the scheduled job failed", "tick", tick, "error", err)
			}
			if !isBusy || !busy.Quarantined {
				return
			}
			time.Sleep(time.Second) // not RetryAfter, which would outwait the rate too
		}
	}
}

func onRobfig(c *cron.Cron, spec string, run func()) error {
	_, err := c.AddFunc(spec, run)
	return err
}

func onGocron(s gocron.Scheduler, spec string, run func()) error {
	_, err := s.NewJob(gocron.CronJob(spec, true), gocron.NewTask(run))
	return err
}

func scheduleWhileLeading(ctx context.Context, locks *core.Client, rdb *redis.Client, spec string, task *asynq.Task) error {
	return locks.Lead(ctx, "scheduler", func(ctx context.Context) error {
		scheduler := asynq.NewSchedulerFromRedisClient(rdb, &asynq.SchedulerOpts{LogLevel: asynq.FatalLevel})
		if _, err := scheduler.Register(spec, task); err != nil {
			return err
		}
		if err := scheduler.Start(); err != nil {
			return err
		}
		defer scheduler.Shutdown()
		<-ctx.Done()
		return nil
	})
}
