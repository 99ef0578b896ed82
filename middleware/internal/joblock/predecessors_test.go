package joblock

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/queuedlock/qlock/internal/testing/expect"
)

// search is a guard whose jobs are their own names, and a queue of jobs that have no place.
type search struct {
	guard  Guard[string]
	jobs   []Earlier[string]
	joined []string
}

func newSearch(keyTime time.Duration, jobs ...Earlier[string]) *search {
	s := &search{jobs: jobs}
	s.guard.key = func(_ context.Context, job string) (string, error) {
		time.Sleep(keyTime)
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
	return s.guard.JoinEarlier(ctx, "a", func() ([]Earlier[string], bool, error) { return s.jobs, false, nil })
}

func TestEarlierJobsJoinIfTheyHaveTheNameAndComeToTheMiddleware(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSearch(0,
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
		expect.Equal(t, "the wait for the unknown type", time.Since(start), joinWait)
	})
}

func TestASearchThatTakesLongGoesOnWhereItStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		jobs := make([]Earlier[string], 6)
		jobs[5] = Earlier[string]{Job: "a", Comes: true}
		s := newSearch(600*time.Millisecond, jobs...)
		for range 2 {
			expect.Equal(t, "cut short, with no job joined", errors.Is(s.run(t.Context()), errLongSearch) && s.joined == nil, true)
		}
		expect.OK(t, s.run(t.Context()))
		expect.Equal(t, "joined", strings.Join(s.joined, " "), "5")
	})
}
