package report

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/report/reporttest"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestASequenceSaysWhatItsFirstJobDoes(t *testing.T) {
	now, later, earlier := time.Now(), time.Date(2999, 1, 2, 3, 4, 5, 0, time.UTC), time.Date(2001, 1, 2, 3, 4, 5, 0, time.UTC)
	for want, s := range map[string]core.Sequence{
		"retries at 2999-01-02 03:04:05 UTC":  {First: jobdriver.OrderedJob{State: jobdriver.Scheduled, At: later, HasFailed: true}},
		"is scheduled for 2999-01-02":         {First: jobdriver.OrderedJob{State: jobdriver.Scheduled, At: later}},
		"was due to retry at 2001":            {First: jobdriver.OrderedJob{State: jobdriver.Scheduled, At: earlier, HasFailed: true}},
		"was scheduled for 2001":              {First: jobdriver.OrderedJob{State: jobdriver.Scheduled, At: earlier}},
		"no time set":                         {First: jobdriver.OrderedJob{State: jobdriver.Scheduled}},
		"waits for a worker or for the lock":  {First: jobdriver.OrderedJob{State: jobdriver.Ready}},
		"is running. There is 1 job behind":   {First: jobdriver.OrderedJob{State: jobdriver.Running}, Behind: 1},
		"retried and succeeds, or is deleted": {First: jobdriver.OrderedJob{State: jobdriver.Failed, Halted: true}},
		"are 9,999 jobs":                      {Behind: jobdriver.MaxBehind - 1},
		"are at least 10,000 jobs":            {Behind: jobdriver.MaxBehind},
		"saw 1m00s ago":                       {Time: now.Add(-time.Minute)},
		`of "\x1b" wait for job "\a/\b" ("\r"), which is in the unknown state "\n"`: {
			Namespace: "\x1b", First: jobdriver.OrderedJob{Queue: "\a", ID: "\b", Type: "\r", State: "\n"},
		},
	} {
		if s.Time.IsZero() {
			s.Time = now.Add(-time.Second)
		}
		sequence := newSequence(s, now)
		got := strings.Join(sequence.explain(true), " ")
		if !strings.Contains(got, want) || strings.Contains(got, "saw") != strings.Contains(want, "saw") || hasHidden(got+sequence.Brief()) {
			t.Errorf("%q and %q, want %q", got, sequence.Brief(), want)
		}
	}
}

func TestARunningJobsWorkerIsSaidToBeGoneUnlessItHoldsTheLock(t *testing.T) {
	now, job := time.Now(), jobdriver.Job{Queue: "default", ID: "7"}
	for want, holder := range map[string]*core.Request{
		"which is running":                          {Job: job},
		"which was running, but its worker is gone": {Job: job, Zombie: true},
		"just begun or ended, its worker is gone":   nil,
	} {
		info := core.LockInfo{Holder: holder}
		if holder != nil {
			info.Locked, info.Holders = true, 1
		}
		d := Detail{Lock: NewLock(info)}
		d.attach([]core.Sequence{{First: jobdriver.OrderedJob{Queue: job.Queue, ID: job.ID, State: jobdriver.Running}, Time: now}}, now)
		if got := strings.Join(d.explainSequences(), " "); !strings.Contains(got, want) {
			t.Errorf("%q, want %q", got, want)
		}
	}
}

func survey(t *testing.T, locks *core.Client, prefix string) map[string]Lock {
	t.Helper()
	all := map[string]Lock{}
	for lock, err := range Survey(t.Context(), locks, prefix) {
		if _, twice := all[lock.Name]; err != nil || twice {
			t.Fatalf("%q came twice, or with an error: %v", lock.Name, err)
		}
		all[lock.Name] = lock
	}
	return all
}

func TestASurveyGivesEachNameOnce(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	locks, jobs := locktest.Client(t, server.Client(t)), reporttest.Start(t, server, server)
	jobs.Retry("a", 2)
	jobs.Halt("ab", 0)
	jobs.Halt("z", 1)
	jobs.Stop()
	locktest.Hold(t, locks, "z")
	locktest.Hold(t, locks, "plain")
	summary := server.Client(t).ZRange(t.Context(), "qlock:o:", 0, 0).Val()[0]
	server.Do(t, "zadd", "qlock:o:", "0", strings.Replace(summary, " asynq", " other", 1))

	for _, copies := range []int{0, maxRemembered + batchSize} {
		if copies > 0 {
			reporttest.CopySummary(t, server, "copy", copies)
		}
		all := survey(t, locks, "")
		got := fmt.Sprintln(len(all)-copies, all["a"].Status, all["a"].Behind(), all["ab"].Status, all["z"].Status, all["z"].IsHalted(), all["plain"].Status)
		if want := "4 waiting 4 halted held true held\n"; got != want {
			t.Errorf("with %d more names: got %q, want %q", copies, got, want)
		}
	}
	if all := survey(t, locks, "a"); len(all) != 2 {
		t.Errorf("the prefix gave %v", all)
	}
	d, err := Describe(t.Context(), locks, "a", 0)
	if err != nil || len(d.Sequences) != 2 || !strings.Contains(strings.Join(d.Summary, " "), "Ordered jobs of other:") {
		t.Errorf("%+v: %v", d, err)
	}
}

func TestRefusedSequencesHideNoLock(t *testing.T) {
	for name, command := range map[string][]string{
		"a denied command": {"acl", "setuser", "default", "-zrangebylex"},
		"a denied key":     {"acl", "setuser", "default", "resetkeys", "~qlock:l:*", "~qlock:t:*", "~qlock:e:*"},
		"a foreign key":    {"set", "qlock:o:", "text"},
		"a damaged member": {"zadd", "qlock:o:", "0", "1 x damaged"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testserver.StartRedis(t)
			locks := locktest.Client(t, server.Client(t))
			locktest.Hold(t, locks, "x")
			server.Do(t, command...)
			if all := survey(t, locks, ""); len(all) != 1 || all["x"].Status != Held {
				t.Errorf("the survey gave %v", all)
			}
			if lock, err := Read(t.Context(), locks, "x"); err != nil || lock.Status != Held {
				t.Errorf("%+v: %v", lock, err)
			}
			d, err := Describe(t.Context(), locks, "x", 0)
			if err != nil || d.Status != Held || !strings.Contains(d.Summary[len(d.Summary)-1], "is unknown") {
				t.Errorf("%+v: %v", d, err)
			}
		})
	}
}

func hasHidden(s string) bool {
	for i, r := range s {
		if isHidden(s, i, r) {
			return true
		}
	}
	return false
}
