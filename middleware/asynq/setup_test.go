package asynqlock

import (
	"errors"
	"testing"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/testing/expect"
)

const wrongRedisWarning = "give asynqlock.New a client of the Redis"

// otherDatabase returns a client of another application, which has a queue of
// the same name.
func (f *fixture) otherDatabase() *redis.Client {
	rdb := f.client(redis.Options{DB: 1})
	_, err := asynq.NewClientFromRedisClient(rdb).Enqueue(asynq.NewTask("theirs", nil))
	expect.OK(f, err)
	return rdb
}

func TestWrongRedisIsReportedAndTasksWaitInTheirWorkers(t *testing.T) {
	f := newFixture(t)
	release := f.hold("sync")
	mw := New(f.locks, f.otherDatabase(), TaskType(), alwaysPark)
	f.serve(mw.Configure(asynq.Config{Concurrency: 2}), mw.Wrap(succeed).ProcessTask)
	f.enqueue("a", "{}")
	f.enqueue("b", "{}")
	f.awaitLine(2)
	f.wantOneWarning(wrongRedisWarning)
	release()
	f.await("default", "a", asynq.TaskStateCompleted)
	f.await("default", "b", asynq.TaskStateCompleted)
}

func TestWakeOnTheWrongRedisFailsAndDropsNoPlace(t *testing.T) {
	for name, build := range map[string]func(*fixture) *waker{
		"in a process without a server": func(f *fixture) *waker { return f.newWaker(f.client(redis.Options{DB: 1})) },
		"that has a queue of that name": func(f *fixture) *waker {
			w := f.newWaker(f.otherDatabase())
			w.setup.configured.Store(true)
			return w
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.putBack("a")
			w := build(f)
			for range 2 {
				if results, err := w.Wake(t.Context(), []jobdriver.ParkedJob{parked("default", "a")}); !errors.Is(err, errWrongRedis) {
					t.Fatalf("Wake = %v, %v", results, err)
				}
			}
			f.wantOneWarning(wrongRedisWarning)
		})
	}
}
