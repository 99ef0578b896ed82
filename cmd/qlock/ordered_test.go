//go:build unix

package main

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/queuedlock/qlock/cmd/qlock/internal/exit"
	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/report"
	"github.com/queuedlock/qlock/internal/report/reporttest"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestShowAndLsSayWhichOrderedJobANameWaitsFor(t *testing.T) {
	s := newShell(t)
	jobs := reporttest.Start(t, s.server, s.server)
	jobs.Retry("a", 2)
	jobs.Halt("z", 1)
	s.hold("plain")

	s.run(0, "show", "a", "--job", "fail-a").says(
		"a is waiting", "wait for job default/fail-a (sync), which retries at", "2 jobs behind",
		"run or delete the job there", "Job fail-a is the first").omits("has not reached")
	s.run(0, "show", "z", "--job", "z-0").says("z is halted", "halted by job default/fail-z", "The halt ends when", "Job z-0 waits for job default/fail-z")
	got := decode[shown](s.run(0, "show", "a", "--job", "fail-a", "--json"))
	if q := got.Sequences[0]; !got.IsFirst || q.Behind != 2 || !q.HasFailed || time.Until(q.At) < 50*time.Minute {
		t.Fatalf("%+v", got)
	}
	s.run(0, "ls").says("ORDERED JOBS", "\nz ", "halted", "\na ", "waiting", "retries in", "2 behind", "\nplain", "Halted: 1 name")
	s.run(0, "__complete", "show", "").says("a\nplain\nz\n")

	s.run(0, "__complete", "unlock", "").omits("z\n")
	for _, args := range [][]string{{"unlock", "z"}, {"clear", "z"}, {"clear", "--starting", "a"}, {"sweep"}} {
		s.run(0, args...).says("Removed 0 holders and 0 waiters from 0 locks")
	}
	s.hold("z")
	s.run(0, "show", "z").says("z is held, halted", "Held for", "halted by")
	if list := decode[report.List](s.run(0, "ls", "--json")); list.Total != 3 || list.Halted != 1 || list.Behind != 3 || list.Locks[0].Status != report.Held {
		t.Fatalf("%+v", list)
	}
}

func TestWatchFollowsOrderedJobsAndKeepsTheirTextPlain(t *testing.T) {
	s := newShell(t)
	const odd = "x\x1b[2J\u202e"
	jobs := reporttest.Start(t, s.server, s.server)
	jobs.Retry(odd, 1)
	one, all := s.start("watch", odd, "--interval", "10ms").await("1 job behind"), s.start("watch", "--interval", "10ms").await("1 behind")
	jobs.Add(odd, "more")
	one.await("2 jobs behind").signal(syscall.SIGTERM).exits(0).omits("\x1b", "\u202e")
	all.await("2 behind").signal(syscall.SIGTERM).exits(0).omits("\x1b", "\u202e")
	if n := strings.Count(one.output(), "1 job behind"); n != 1 {
		t.Fatalf("an unchanged sequence was printed %d times", n)
	}
}

func TestShowFindsAnOrderedJobBehindTheFirstOnTheStoresOwnServer(t *testing.T) {
	s := newShell(t)
	jobs := reporttest.Start(t, s.server, s.server)
	jobs.Retry("a", 2)
	for _, id := range []string{"a-1", "default/a-1", "job default/a-1"} {
		s.run(0, "show", "--job", id).says("\na ", "job default/a-1 waits for job default/fail-a", "retries in")
	}
	if got := decode[report.List](s.run(0, "show", "--job", "a-1", "--json")); got.Locks[0].Jobs[0].Behind.ID != "fail-a" {
		t.Errorf("%+v", got)
	}
	s.run(0, "show", "other", "--job", "a-1").says("neither holds this lock", "ordered job of a.")
	s.run(0, "show", "--job", "a-2").says("neither holds a lock").omits("--asynq")

	_, err := asynq.NewClientFromRedisClient(s.server.Client(t)).Enqueue(asynq.NewTask("sync", nil), asynq.TaskID("late"), asynq.ProcessIn(time.Hour))
	expect.OK(t, err)
	s.run(0, "show", "--job", "late").says("job default/late in the state scheduled")

	expect.OK(t, jobs.Tasks.ArchiveTask("default", "a-0"))
	s.run(0, "show", "--job", "a-0").says("in the state archived").omits("waits for")
	jobs.Add("alone", "job 7", asynq.ProcessIn(time.Hour))
	s.run(0, "show", "alone", "--job", "job 7").says("job default/job 7 in the state scheduled").omits("is the first")
}

func TestShowNamesNoLockOfAnotherApplicationOnTheSameServer(t *testing.T) {
	s := newShell(t)
	reporttest.Start(t, s.server, s.server, core.WithPrefix("clinic")).Retry("patient:alice", 1)
	s.run(0, "show", "--job", "patient:alice-0").says("neither holds a lock", "--prefix").omits("LOCK")
}

func TestShowSaysWhichFlagFindsAnOrderedJobOnAnotherServer(t *testing.T) {
	s, tasks := newShell(t), testserver.StartRedis(t)
	reporttest.Start(t, s.server, tasks).Retry("a", 2)
	for _, args := range [][]string{{"show", "--job", "a-1"}, {"show", "a", "--job", "a-1"}} {
		s.run(0, args...).says("Give --asynq URL").omits("--river")
		s.run(0, append(args, "--asynq", tasks.URL())...).says("waits for job default/fail-a").omits("--asynq")
	}
	s.run(exit.Failure, "show", "--job", "a-1", "--asynq", s.url).says("--asynq", "no asynq queues")
	s.run(exit.Usage, "show", "--job", "a-1", "--schema", "jobs").says("--schema needs --river")
}

func TestShowSaysThatAFirstJobsQueueHasNoWorker(t *testing.T) {
	s := newShell(t)
	jobs := reporttest.Start(t, s.server, s.server)
	jobs.Add("a", "first", asynq.Queue("unserved"))
	jobs.Add("a", "second")
	s.start("watch", "a", "--interval", "50ms").await("no worker has taken it").says("workers serve the queue unserved")
	s.run(0, "ls").says("job unserved/first has no worker")
}

func TestUnlockSaysWhatFollowsAnOrderedJobsEviction(t *testing.T) {
	s := newShell(t)
	jobs := reporttest.Start(t, s.server, s.server)
	for name, c := range map[string]struct {
		retries int
		want    string
	}{"a": {1, "its retry comes before the later ones"}, "b": {0, "halts the later ones"}} {
		jobs.Run(name, c.retries)
		s.run(exit.Failure, "unlock", name).says("Job default/hang-"+name+" is the first", c.want)
	}
}
