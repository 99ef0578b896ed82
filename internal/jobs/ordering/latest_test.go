package ordering

import (
	"strings"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core/jobdriver"
)

func TestWhichJobsGiveWayToWhich(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	in := func(seconds int) time.Time { return now.Add(time.Duration(seconds) * time.Second) }
	delayed := func(due, delay int) Job {
		return Job{State: jobdriver.Scheduled, At: in(due), Delay: time.Duration(delay) * time.Second}
	}
	ready, running := Job{}, Job{State: jobdriver.Running}
	for name, tc := range map[string]struct {
		jobs      []Job // their ids are a, b, c and so on
		self      string
		holdsLock bool
		maxDelay  time.Duration
		want      string // the skipped, ">", their successor, and "!" if that must run
	}{
		"a burst":                    {jobs: []Job{running, ready, ready}, self: "a", want: "ab>c"},
		"one that has started":       {jobs: []Job{running, ready, running}, self: "c", want: "b>c"},
		"one that is due later":      {jobs: []Job{delayed(600, 600), running}, self: "b", want: "a>b"},
		"one that waits for a retry": {jobs: []Job{{State: jobdriver.Scheduled, At: in(60), HasFailed: true}, ready}, want: "a>b"},
		"a halt":                     {jobs: []Job{{State: jobdriver.Failed, HaltOnFailure: true}, ready}},
		"another type":               {jobs: []Job{ready, {Type: "other"}}},
		"a deleted job":              {jobs: []Job{ready, {State: jobdriver.Gone}}},
		"a job that has failed":      {jobs: []Job{ready, {HasFailed: true}}},
		"a job with no time":         {jobs: []Job{ready, {State: jobdriver.Scheduled}}},
		"one that may be at work":    {jobs: []Job{running, running}, self: "a"},
		"one that waits for us":      {jobs: []Job{running, running}, self: "a", holdsLock: true, want: "a>b"},

		"a deadline that has passed":    {jobs: []Job{ready, {State: jobdriver.Deferred, Deadline: in(-1)}}},
		"a deadline before its time":    {jobs: []Job{ready, {State: jobdriver.Scheduled, At: in(4), Deadline: in(10)}}},
		"a far deadline":                {jobs: []Job{ready, {Deadline: in(60)}}, want: "a>b"},
		"a deadline behind another job": {jobs: []Job{{Type: "other"}, ready, {Deadline: in(60)}}},

		"within 5 s":                  {jobs: []Job{ready, delayed(5, 5), delayed(6, 6)}, want: "a>b"},
		"within ten times the delay":  {jobs: []Job{delayed(0, 3), delayed(30, 3), delayed(31, 3)}, want: "a>b"},
		"within the given delay":      {jobs: []Job{ready, delayed(30, 3), delayed(61, 3)}, maxDelay: time.Minute, want: "a>b"},
		"counted from the first":      {jobs: []Job{{RunBy: in(1)}, delayed(1, 1), delayed(2, 1)}, want: "a>b"},
		"counted from one that waits": {jobs: []Job{{State: jobdriver.Running, RunBy: in(1)}, running, delayed(2, 1)}, self: "b"},
		"overdue":                     {jobs: []Job{{Due: in(-6)}, ready, ready, delayed(1, 1)}, want: "ab>c!"},
		"overdue behind a run":        {jobs: []Job{running, {Due: in(-6)}, ready}, want: "b>c"},
		"chosen when overdue":         {jobs: []Job{{RunBy: in(-1), MustRun: true}, ready}},
		"chosen, and then has failed": {jobs: []Job{{RunBy: in(-1), MustRun: true, HasFailed: true}, ready}, want: "a>b!"},
	} {
		for i := range tc.jobs {
			if tc.jobs[i].ID = string(rune('a' + i)); tc.jobs[i].State == "" {
				tc.jobs[i].State = jobdriver.Ready
			}
		}
		s := sweeper{Job: Job{ID: tc.self}, MaxDelay: tc.maxDelay, holdsLock: tc.holdsLock}
		successor, skipped := s.plan(tc.jobs, now)
		var got strings.Builder
		for _, job := range skipped {
			got.WriteString(job.ID)
		}
		if len(skipped) > 0 {
			got.WriteString(">" + successor.ID + map[bool]string{true: "!"}[successor.MustRun])
		}
		if got.String() != tc.want {
			t.Errorf("%s: got %q, want %q", name, &got, tc.want)
		}
	}
}
