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
	loads  atomic.Int32
	guard  Guard[string]
	job    jobdriver.OrderedJob
	jobs   []Earlier[string]
	joined []string
}

// queued describes one of those.
type queued struct {
	Job, Type             string
	Named, Comes, Running bool
}

func newSearch(jobs ...queued) *search {
	s := &search{job: jobdriver.OrderedJob{Lock: "a"}}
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
	for i, job := range jobs {
		key := strconv.Itoa(i)
		load := func(context.Context) (*Loaded[string], error) {
			s.loads.Add(1)
			return &Loaded[string]{Job: job.Job, Type: job.Type, Join: func(context.Context, string) error {
				s.joined = append(s.joined, key)
				return nil
			}}, nil
		}
		s.jobs = append(s.jobs, Earlier[string]{Key: key, Named: job.Named, Comes: job.Comes, Running: job.Running, Load: load})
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
			queued{Job: "a", Type: "unknown", Running: true},
			queued{Job: "a", Type: "seen"},
			queued{Job: "b", Type: "seen"},
			queued{Job: "a", Comes: true},
			queued{Job: "named by its worker", Named: true},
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
		job    queued
		wait   time.Duration
		joined string
	}{
		"a slow key":              {queued{Job: "slow", Comes: true}, 1500 * time.Millisecond, "0 1"},
		"a key that hangs":        {queued{Job: "hangs"}, nameWait, "1"},
		"a key that fails once":   {queued{Job: "flaky", Comes: true}, 0, "0 1"},
		"a key that always fails": {queued{Job: "panics", Comes: true, Running: true}, 0, "1"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, start := newSearch(c.job, queued{Job: "a", Comes: true}), time.Now()
				for err := s.run(t.Context()); err != nil; err = s.run(t.Context()) {
					expect.Equal(t, "cut short, with no job joined", errors.Is(err, errLongSearch) && s.joined == nil, true)
				}
				expect.Equal(t, "the wait", time.Since(start).Truncate(500*time.Millisecond), c.wait)
				expect.Equal(t, "joined", strings.Join(s.joined, " "), c.joined)
			})
		})
	}
}

func TestAJobIsLoadedOnceForAllSearches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSearch(queued{Job: "b", Comes: true})
		for range 3 {
			expect.OK(t, s.run(t.Context()))
		}
		expect.Equal(t, "loads", s.loads.Load(), 1)
	})
}

func TestAJobThatCouldNotBeLoadedIsNotPassed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, refused := newSearch(queued{Job: "a", Comes: true}), errors.New("refused")
		load, failures := s.jobs[0].Load, []error{refused, nil} // then it is gone for a moment
		s.jobs[0].Load = func(ctx context.Context) (_ *Loaded[string], err error) {
			if len(failures) == 0 {
				return load(ctx)
			}
			err, failures = failures[0], failures[1:]
			return nil, err
		}
		expect.Equal(t, "the first search fails", errors.Is(s.run(t.Context()), refused), true)
		expect.OK(t, s.run(t.Context()))
		expect.Equal(t, "joined", strings.Join(s.joined, " "), "0")
	})
}

func TestAKeyThatHangsIsWaitedForOnceHoweverManyJobsFollow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSearch(queued{Job: "stuck"}, queued{Job: "b"})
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
