package faults

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// Workers are killed between the writes with which they park a page of jobs. The jobs have priorities, wait
// limits, two queues, a further lock and last attempts.

const (
	tenantWorkers, tenantBurst, smallTenants = 4, 150, 5
	// startsKey is a list of the jobs that have started.
	startsKey = "starts"
)

// tenantSetup tells a worker where to work, and when to die.
type tenantSetup struct {
	// Backend is empty for asynq on the cluster, which has the locks in any case.
	Backend fleet.Backend
	Addr    string
	Cluster []string
	// The worker dies once the store has applied Verb so many Times. For "parked" that is the job system's write.
	Verb  string
	Times int32
}

func (s tenantSetup) dial() redis.UniversalClient {
	return redis.NewClusterClient(&redis.ClusterOptions{Addrs: s.Cluster})
}

func (s tenantSetup) open() (fleet.System, error) {
	if s.Backend == "" {
		return fleet.OnRedis(s.dial(), s.dial()), nil
	}
	return s.Backend.Open(context.Background(), s.Addr)
}

// afterCommands is a go-redis hook that sees each command once it has its reply.
type afterCommands func(redis.Cmder)

func (afterCommands) DialHook(next redis.DialHook) redis.DialHook { return next }

func (see afterCommands) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		defer see(cmd)
		return next(ctx, cmd)
	}
}

func (see afterCommands) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			defer see(cmd)
		}
		return next(ctx, cmds)
	}
}

func serveTenants(args []string) error {
	var s tenantSetup
	if err := json.Unmarshal([]byte(args[0]), &s); err != nil {
		return err
	}
	var passed atomic.Int32
	pass := func(verb string) {
		if verb == s.Verb && passed.Add(1) == s.Times {
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL) // a process may always signal itself
			select {}
		}
	}
	rdb := s.dial()
	rdb.AddHook(afterCommands(func(cmd redis.Cmder) {
		if slices.Contains(cmd.Args(), "enroll") {
			pass("enroll")
		}
	}))
	locks, err := core.New(rdb, core.WithLivenessTimeout(2*liveness), core.WithObserver(core.ObserverFunc(func(ctx context.Context, e core.Event) {
		if e.Kind == core.EventParked && ctx.Done() == nil { // it had no delivery
			pass("parked")
		}
	})))
	if err != nil {
		return err
	}
	system, err := s.open()
	if err != nil {
		return err
	}
	_, err = system.Serve(fleet.Server{
		Workers: tenantWorkers, Queues: []string{"other"}, Locks: locks, Brisk: true,
		Parking: []core.ParkOption{core.WithBackstop(time.Hour), core.WithGrace(liveness)},
		LockFunc: func(job fleet.Job) []core.Option {
			return []core.Option{core.WithLimit(2), core.WithWait(time.Hour), core.WithPriority(len(job.Name) % 2)}
		},
		Also: []fleet.Also{{Key: func(fleet.Job) string { return "vendor" }, Lock: []core.Option{core.WithLimit(3)}}},
		Handle: func(ctx context.Context, job fleet.Job) error {
			rdb.RPush(ctx, startsKey, job.Name)
			return fleet.Work(ctx, job)
		},
	})
	if err != nil {
		return err
	}
	select {}
}

func TestNoTenantStarvesAndNoJobIsLostWhenALookAheadIsKilled(t *testing.T) {
	for name, backend := range map[string]fleet.Backend{"asynq on a cluster": "", "river": fleet.River, "river on SQLite": fleet.RiverSQLite} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := tenantSetup{Backend: backend, Cluster: testserver.StartCluster(t, 2, false).Addrs()}
			if backend != "" {
				_, s.Addr = backend.Start(t)
			}
			system, err := s.open()
			expect.OK(t, err)
			defer system.Close()
			rdb := s.dial()
			defer rdb.Close()

			var jobs []fleet.Job
			for round, trap := range []tenantSetup{{Verb: "enroll", Times: 1}, {Verb: "enroll", Times: 3}, {Verb: "parked", Times: 1}} {
				burst := tenantJobs(fmt.Sprint("big", round), tenantBurst, round == 1)
				expect.OK(t, system.Enqueue(t.Context(), burst...))
				jobs, s.Verb, s.Times = append(jobs, burst...), trap.Verb, trap.Times
				if s.spawn(t).Wait(t) == nil {
					t.Fatal("the worker was not killed")
				}
			}
			for i := range smallTenants {
				jobs = append(jobs, tenantJobs(fmt.Sprint("small", i), 1, i%2 == 1)...)
			}
			expect.OK(t, system.Enqueue(t.Context(), jobs[len(jobs)-smallTenants:]...))
			// Those that the dead workers had are the job system's to recover.
			orphans := map[string]bool{}
			for _, job := range jobs {
				status, err := system.Status(t.Context(), job.Name)
				expect.OK(t, err)
				orphans[job.Name] = status.State == fleet.Running
			}
			before := int(rdb.LLen(t.Context(), startsKey).Val())
			s.Verb = ""
			s.spawn(t)
			s.spawn(t)
			judgeTenants(t, rdb, jobs, orphans, before)
		})
	}
}

func (s tenantSetup) spawn(t *testing.T) *testserver.Child {
	text, err := json.Marshal(s)
	expect.OK(t, err)
	return testserver.StartChild(t, "tenants", string(text))
}

func tenantJobs(tenant string, n int, otherQueue bool) []fleet.Job {
	jobs := fleet.Series(tenant, n, 5*time.Millisecond)
	for i := range jobs {
		if jobs[i].Retries = i % 2; otherQueue {
			jobs[i].Queue = "other"
		}
	}
	return jobs
}

// judgeTenants waits for every job but the orphans. The first starts, before, came while workers were killed.
func judgeTenants(t *testing.T, rdb redis.UniversalClient, jobs []fleet.Job, orphans map[string]bool, before int) {
	var starts []string
	for waiting := jobs; len(waiting) > 0; {
		left := len(waiting)
		testserver.Eventually(t, fmt.Sprint("the start of one of ", left, " jobs, such as ", waiting[0].Name), func() bool {
			time.Sleep(50 * time.Millisecond)
			starts = rdb.LRange(t.Context(), startsKey, 0, -1).Val()
			waiting = slices.DeleteFunc(slices.Clone(waiting), func(job fleet.Job) bool {
				return orphans[job.Name] || slices.Contains(starts, job.Name)
			})
			return len(waiting) < left
		})
	}
	for i, name := range starts {
		if !orphans[name] && slices.Index(starts, name) != i {
			t.Errorf("job %s ran twice", name)
		}
		if strings.HasPrefix(name, "small") && i-before > len(jobs)/2 {
			t.Errorf("job %s started after %d others", name, i-before)
		}
	}
}
