package jobs

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/riverqueue/river"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// replace has a maximum delay that outlasts any test.
var replace = fleet.Server{Policy: core.PolicyReplace, MaxDelay: time.Hour}

// untilCancelled is the work of a job that only a cancellation ends.
const untilCancelled = time.Hour

// noteCauses records why the context of each job has ended, if it has by the end of its work.
func (o *orderedRig) noteCauses() (causeOf func(fleet.Job) error) {
	var causes sync.Map
	handle := o.server.Handle
	o.server.Handle = func(ctx context.Context, job fleet.Job) error {
		defer func() { causes.Store(job.Name, context.Cause(ctx)) }()
		return handle(ctx, job)
	}
	return func(job fleet.Job) error {
		cause, _ := causes.Load(job.Name)
		err, _ := cause.(error)
		return err
	}
}

// wereReplaced checks that each job has run once, and was then skipped at no cost.
func (o *orderedRig) wereReplaced(jobs ...fleet.Job) {
	o.Helper()
	o.wereSkipped(jobs...)
	o.tookTurns(jobs...)
	if lost := o.count(core.EventLost); lost != 0 {
		o.Errorf("%d leases were reported as lost", lost)
	}
}

// outlastLooks waits until a job of another name has been replaced. The server has then had the
// chance to replace any job that it was running.
func (o *orderedRig) outlastLooks() {
	o.Helper()
	old := fleet.Job{Name: "control", Key: "control", Work: untilCancelled}
	o.add(old)
	o.awaitStart(old)
	o.add(fleet.Job{Name: "new control", Key: "control"})
	o.await(fleet.Done, old)
}

func TestReplaceCancelsTheRunningJobForALaterOne(t *testing.T) {
	type variant struct {
		plain bool
		delay time.Duration
	}
	for name, v := range map[string]variant{
		"through the middleware": {}, "delayed": {delay: 2 * time.Second},
		"plain producer": {plain: true}, "plain producer, delayed": {plain: true, delay: 2 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			eachOrdered(t, allBackends, replace, func(o *orderedRig) {
				// The running job has the only worker, and asynq does not look for due tasks.
				o.server.Workers = 1
				if v.delay > 0 && o.backend == fleet.Asynq {
					o.server.Poll = time.Hour
				}
				causeOf, add := o.noteCauses(), o.add
				if v.plain {
					add = o.enqueue
				}
				jobs := named("a", "b", "c")
				jobs[0].Work, jobs[0].Retries = untilCancelled, 0
				jobs[1].Work, jobs[2].Delay = untilCancelled, v.delay
				o.start()
				for _, job := range jobs {
					add(job)
					o.awaitStart(job)
				}
				o.ranOnce(jobs[2])
				o.wereReplaced(jobs[:2]...)
				for i, want := range []error{core.ErrSuperseded, core.ErrSuperseded, nil} {
					if got := causeOf(jobs[i]); !errors.Is(got, want) {
						o.Errorf("the context of %s ended with %v, want %v", jobs[i].Name, got, want)
					}
				}
				testserver.Eventually(o, "an event for each skip", func() bool { return o.count(core.EventSkipped) == 2 })
			})
		})
	}
}

func TestReplaceKeepsTheOrderOfAPlainProducersBacklog(t *testing.T) {
	eachOrdered(t, allBackends, replace, func(o *orderedRig) {
		o.server.Workers = 1
		jobs := fleet.Series("k", 40, untilCancelled)
		jobs[39].Work = 0
		o.start()
		o.enqueue(jobs[0])
		o.awaitStart(jobs[0])
		o.enqueue(jobs[1:]...)
		o.ranOnce(jobs[39])
		o.wereSkipped(jobs[:39]...)
	})
}

func TestOnRiverAPlainProducersJobNeverReplacesANewerOne(t *testing.T) {
	rivers := []fleet.Backend{fleet.River, fleet.RiverSQLite}
	t.Run("it is delayed", func(t *testing.T) {
		eachOrdered(t, rivers, replace, func(o *orderedRig) {
			jobs := named("old", "new")
			jobs[0].Delay = time.Minute
			o.enqueue(jobs...)
			o.start()
			o.ranOnce(jobs[1])
			o.wereSkipped(jobs[0])
		})
	})
	t.Run("the newer one came through the middleware", func(t *testing.T) {
		eachOrdered(t, rivers, replace, func(o *orderedRig) {
			o.server.Workers = 1
			jobs := named("old", "new")
			o.enqueue(jobs[0])
			o.add(jobs[1])
			o.start()
			o.ranOnce(jobs[1])
			o.wereSkipped(jobs[0])
		})
	})
}

func TestAPlainProducersJobReplacesFromBehindOneWhoseKeyFails(t *testing.T) {
	eachOrdered(t, servers, replace, func(o *orderedRig) {
		o.server.Workers = 1
		o.server.Key = func(job fleet.Job) (string, error) {
			if job.Name == "bad" {
				return "", errFailed
			}
			return job.Key, nil
		}
		jobs := named("a", "bad", "b")
		jobs[0].Work = untilCancelled
		o.start()
		o.enqueue(jobs[0])
		o.awaitStart(jobs[0])
		o.enqueue(jobs[1:]...)
		o.ranOnce(jobs[2])
		o.wereReplaced(jobs[0])
	})
}

func TestReplaceStartsTheNextJobOnlyWhenTheHandlerHasReturned(t *testing.T) {
	for name, result := range map[string]error{"it fails": errFailed, "it succeeds after all": nil} {
		t.Run(name, func(t *testing.T) {
			eachOrdered(t, servers, replace, func(o *orderedRig) {
				cancelled, returns := make(chan struct{}), make(chan struct{})
				o.server.Handle = func(ctx context.Context, job fleet.Job) error {
					if job.Name != "a" {
						return nil
					}
					<-ctx.Done()
					close(cancelled)
					<-returns
					return result
				}
				jobs := named("a", "b")
				o.start()
				o.add(jobs[0])
				o.awaitStart(jobs[0])
				o.add(jobs[1])
				testserver.Receive(o, cancelled)
				o.await(fleet.Parked, jobs[1])
				o.started("a")
				close(returns)
				o.tookTurns(jobs...)
				expect.Equal(o, "skipped", o.status(jobs[0]).Skipped, result != nil)
			})
		})
	}
}

func TestReplaceCancelsNoJobForOneThatIsNotDueOrOfAnotherType(t *testing.T) {
	eachOrdered(t, allBackends, replace, func(o *orderedRig) {
		handle, open := gate("k")
		o.server.Handle = handle
		causeOf, jobs := o.noteCauses(), named("a", "other type", "later")
		jobs[1].Other, jobs[2].Delay = true, time.Minute
		o.start()
		o.add(jobs[0])
		o.awaitStart(jobs[0])
		o.add(jobs[1:]...)
		o.outlastLooks()
		open()
		o.ranOnce(jobs[:2]...)
		expect.OK(o, causeOf(jobs[0]))
	})
}

func TestReplaceDoesNotCancelAJobThatRunsForTheMaximumDelay(t *testing.T) {
	eachOrdered(t, allBackends, fleet.Server{Policy: core.PolicyReplace, MaxDelay: time.Millisecond}, func(o *orderedRig) {
		handle, open := gate("k")
		o.server.Handle = handle
		causeOf, jobs := o.noteCauses(), named("a", "overdue", "c")
		o.start()
		for _, job := range jobs[:2] {
			o.add(job)
			o.awaitStart(job)
		}
		o.add(jobs[2])
		o.outlastLooks()
		open()
		o.wereReplaced(jobs[0])
		o.tookTurns(jobs[1:]...)
		expect.OK(o, causeOf(jobs[1]))
	})
}

func TestReplaceFinishesAJobWhileNewOnesKeepComing(t *testing.T) {
	eachOrdered(t, servers, fleet.Server{Policy: core.PolicyReplace, MaxDelay: 2 * time.Second}, func(o *orderedRig) {
		finished := make(chan struct{}, 1)
		o.server.Handle = func(ctx context.Context, job fleet.Job) error {
			err := fleet.Work(ctx, job)
			if err == nil && len(finished) == 0 {
				finished <- struct{}{}
			}
			return err
		}
		o.start()
		n := 0
		testserver.Eventually(o, "a whole run", func() bool {
			n++
			o.add(fleet.Job{Name: fmt.Sprint("push ", n), Key: "k", Work: time.Second, Retries: 2})
			time.Sleep(5 * pollGap)
			return len(finished) > 0
		})
	})
}

func TestAReplacedJobRunsAgainIfItsSuccessorIsDeleted(t *testing.T) {
	eachOrdered(t, allBackends, replace, func(o *orderedRig) {
		jobs, cancelled, deleted := named("a", "b"), make(chan struct{}), make(chan struct{})
		o.server.Handle = func(ctx context.Context, job fleet.Job) error {
			if o.runs(job) == 1 {
				<-ctx.Done()
				close(cancelled)
				<-deleted
			}
			return ctx.Err()
		}
		o.start()
		o.add(jobs[0])
		o.awaitStart(jobs[0])
		o.add(jobs[1])
		testserver.Receive(o, cancelled)
		o.await(fleet.Parked, jobs[1])
		testserver.Eventually(o, "the deletion", func() bool { return o.system.Delete(o.Context(), "b") == nil })
		close(deleted)
		if status := o.await(fleet.Done, jobs[0]); status.Skipped || status.Spent != 0 {
			o.Errorf("the newest job that is left ended as %+v", status)
		}
		o.started("a a")
	})
}

func TestAReplacedJobStillPausesItsLock(t *testing.T) {
	eachOrdered(t, servers, replace, func(o *orderedRig) {
		o.server.Handle = func(ctx context.Context, job fleet.Job) error {
			if fleet.Work(ctx, job) != nil {
				return core.PauseFor("", time.Second)
			}
			return nil
		}
		jobs := named("a", "b")
		jobs[0].Work = untilCancelled
		o.start()
		o.add(jobs[0])
		o.awaitStart(jobs[0])
		o.add(jobs[1])
		o.awaitEvent(core.EventPaused)
		o.ranOnce(jobs[1])
		o.wereReplaced(jobs[0])
	})
}

func TestARiverJobThatIsReplacedInAResumableStepSpendsNoAttempt(t *testing.T) {
	eachOrdered(t, []fleet.Backend{fleet.River}, replace, func(o *orderedRig) {
		o.server.Handle = func(ctx context.Context, job fleet.Job) error {
			river.ResumableStep(ctx, "fetch", nil, func(context.Context) error { return nil })
			river.ResumableStep(ctx, "build", nil, func(ctx context.Context) error { return fleet.Work(ctx, job) })
			return nil
		}
		jobs := named("a", "b")
		jobs[0].Work, jobs[0].Retries = untilCancelled, 0
		o.start()
		o.add(jobs[0])
		o.awaitStart(jobs[0])
		o.add(jobs[1])
		o.ranOnce(jobs[1])
		o.wereReplaced(jobs[0])
	})
}

// replacerProcess serves jobs under PolicyReplace until it is killed. It writes a line to the journal
// before and after each run: the process, the lock, the job and what has happened.
func replacerProcess(args []string) error {
	system, err := fleet.Backend(args[0]).Open(context.Background(), args[1])
	if err != nil {
		return err
	}
	rdb := redis.NewClient(&redis.Options{Addr: args[2]})
	s := replace
	if s.Locks, err = core.New(rdb, core.WithLivenessTimeout(shortLiveness)); err != nil {
		return err
	}
	s.Workers, s.Handle = 3, func(ctx context.Context, job fleet.Job) error {
		note := func(what string) {
			rdb.RPush(context.Background(), journal, fmt.Sprintln(os.Getpid(), job.Key, job.Name, what))
		}
		note("starts")
		err := fleet.Work(ctx, job)
		switch {
		case err == nil:
			note("succeeds")
		case errors.Is(context.Cause(ctx), core.ErrSuperseded):
			note("superseded")
		default:
			note("interrupted")
		}
		return err
	}
	if _, err = system.Serve(s); err != nil {
		return err
	}
	fmt.Println(os.Getpid())
	select {}
}

func TestTheNewestJobsFinishInARaceOfEnqueuesAndKills(t *testing.T) {
	const names, rounds, perRound = 4, 5, 16
	eachOnRedis(t, servers, func(r *rig) {
		o, c := newOrderedRig(r, replace), cluster{r, r.lockRedis.Client(r)}
		chance := rand.New(rand.NewPCG(1, 2))
		workers, pids := make([]*testserver.Child, 2), make([]string, 2)
		spawn := func(i int) {
			workers[i] = testserver.StartChild(r, "replacer", string(r.backend), r.addr, r.lockRedis.Addr)
			pids[i] = workers[i].Line(r)
		}
		spawn(0)
		spawn(1)
		var jobs []fleet.Job
		newest := map[string]string{}
		for round := range rounds {
			for range perRound {
				job := fleet.Job{Name: fmt.Sprint(len(jobs)), Key: fmt.Sprint("k", chance.IntN(names)), Work: time.Second, Retries: 9}
				jobs, newest[job.Key] = append(jobs, job), job.Name
				o.add(job)
				time.Sleep(time.Duration(chance.Int64N(int64(6 * pollGap))))
			}
			expect.OK(r, c.rdb.RPush(r.Context(), journal, pids[round%2]+" - - killed").Err())
			workers[round%2].Kill()
			spawn(round % 2)
		}

		for _, name := range newest {
			if status := r.await(fleet.Done, fleet.Job{Name: name}); status.Skipped {
				r.Errorf("job %s, the newest of its name, was skipped", name)
			}
		}
		for _, job := range jobs {
			if status := r.status(job); status.Spent > 0 && !strings.Contains(status.LastError, jobdriver.RescueError) {
				r.Errorf("job %s spent an attempt without a kill: %+v", job.Name, status)
			}
		}
		checkReplacements(r, c.entries(), newest)
	})
}

// checkReplacements reads the journal of replacerProcess. newest has the last job of each name.
func checkReplacements(r *rig, entries []string, newest map[string]string) {
	runner, killed, seen := map[string]string{}, map[string]bool{}, map[string]int{}
	for _, entry := range entries {
		fields := strings.Fields(entry)
		pid, name, job, what := fields[0], fields[1], fields[2], fields[3]
		seen[what]++
		seen[job+" "+what]++
		switch earlier := runner[name]; what {
		case "killed":
			killed[pid] = true
		case "starts":
			if earlier != "" && !killed[earlier] {
				r.Errorf("job %s starts while another of %s runs: %q", job, name, entries)
			}
			runner[name] = pid
		default:
			delete(runner, name)
		}
	}
	for name, job := range newest {
		if seen[job+" succeeds"] == 0 || seen[job+" superseded"] > 0 {
			r.Errorf("job %s, the newest of %s, was cancelled or never finished: %q", job, name, entries)
		}
	}
	if seen["superseded"] == 0 {
		r.Errorf("no job was replaced: %q", entries)
	}
}
