package joblock

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/testing/expect"
)

// search is a guard whose jobs are their own names, and a queue of jobs that have no place.
type search struct {
	guard  Guard[string]
	job    jobdriver.OrderedJob
	jobs   []Earlier[string]
	joined []string
}

func newSearch(jobs ...Earlier[string]) *search {
	s := &search{job: jobdriver.OrderedJob{Lock: "a"}, jobs: jobs}
	var calls atomic.Int32
	s.guard.key = func(ctx context.Context, job string) (string, error) {
		switch job {
		case "slow":
			time.Sleep(1500 * time.Millisecond)
			return "a", nil
		case "hangs":
			<-ctx.Done()
			return "", ctx.Err()
		case "flaky":
			if calls.Add(1) == 1 {
				return "", errors.New("no answer")
			}
			return "a", nil
		case "panics":
			panic(job)
		}
		return job, nil
	}
	for i := range jobs {
		jobs[i].Key = strconv.Itoa(i)
		jobs[i].Join = func(context.Context) error {
			s.joined = append(s.joined, jobs[i].Key)
			return nil
		}
	}
	return s
}

func (s *search) run(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 4*time.Second)
	defer cancel()
	return s.guard.JoinEarlier(ctx, s.job, func() ([]Earlier[string], bool, error) { return s.jobs, false, nil })
}

func TestEarlierJobsJoinIfTheyHaveTheNameAndComeToTheMiddleware(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSearch(
			Earlier[string]{Job: "a", Type: "unknown", Running: true},
			Earlier[string]{Job: "a", Type: "seen"},
			Earlier[string]{Job: "b", Type: "seen"},
			Earlier[string]{Job: "a", Comes: true},
			Earlier[string]{Job: "named by its worker", Named: true},
		)
		s.guard.noteRoute(s.guard.Delivery("", "", "seen"), 0, true)
		start := time.Now()
		expect.OK(t, s.run(t.Context()))
		expect.Equal(t, "joined", strings.Join(s.joined, " "), "1 3 4")
		expect.Equal(t, "it has waited for the unknown type", time.Since(start) >= joinWait && time.Since(start) < 2*joinWait, true)
		start = time.Now()
		expect.OK(t, s.run(t.Context()))
		expect.Equal(t, "the next search's wait", time.Since(start), 0)
	})
}

func TestASearchWaitsForANameForALimitedTime(t *testing.T) {
	for name, c := range map[string]struct {
		job    Earlier[string]
		wait   time.Duration
		joined string
	}{
		"a slow key":              {Earlier[string]{Job: "slow", Comes: true}, 1500 * time.Millisecond, "0 1"},
		"a key that hangs":        {Earlier[string]{Job: "hangs"}, nameWait, "1"},
		"a key that fails once":   {Earlier[string]{Job: "flaky", Comes: true}, 0, "0 1"},
		"a key that always fails": {Earlier[string]{Job: "panics", Comes: true, Running: true}, 0, "1"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, start := newSearch(c.job, Earlier[string]{Job: "a", Comes: true}), time.Now()
				for err := s.run(t.Context()); err != nil; err = s.run(t.Context()) {
					expect.Equal(t, "cut short, with no job joined", errors.Is(err, errLongSearch) && s.joined == nil, true)
				}
				expect.Equal(t, "the wait", time.Since(start).Truncate(500*time.Millisecond), c.wait)
				expect.Equal(t, "joined", strings.Join(s.joined, " "), c.joined)
			})
		})
	}
}

func TestALastAttemptDoesNotWaitForAName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, start := newSearch(Earlier[string]{Job: "slow"}), time.Now()
		s.job.LastAttempt = true
		expect.Equal(t, "cut short", errors.Is(s.run(t.Context()), errLongSearch), true)
		expect.Equal(t, "the wait", time.Since(start), searchPause)
		time.Sleep(nameWait) // for the call to end
	})
}

func TestAKeyThatHangsIsWaitedForOnceHoweverManyJobsFollow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSearch(Earlier[string]{Job: "stuck"}, Earlier[string]{Job: "b"})
		key, unstuck := s.guard.key, make(chan struct{})
		defer close(unstuck)
		s.guard.key = func(ctx context.Context, job string) (string, error) {
			if job == "stuck" {
				<-unstuck
			}
			return key(ctx, job)
		}
		for s.run(t.Context()) != nil {
			continue
		}
		for i := range 20_000 {
			s.jobs[1].Key = "later " + strconv.Itoa(i)
			expect.OK(t, s.run(t.Context()))
		}
	})
}
