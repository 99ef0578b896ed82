package core_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/testing/expect"
)

// waitingNames is a job system whose names each have one job behind the first. Once it has changed they
// have two, and reading them meets the fault.
type waitingNames struct {
	jobdriver.Sequencer
	names   []string
	changed atomic.Bool
	fault   func(context.Context, []string) error
}

func (*waitingNames) Running(context.Context) ([]jobdriver.OrderedJob, error) { return nil, nil }

func (*waitingNames) List(context.Context, string, *jobdriver.OrderedJob, int) ([]jobdriver.OrderedJob, error) {
	return nil, nil
}

func (s *waitingNames) Names(_ context.Context, after string, n int, _ bool) ([]string, error) {
	i, _ := slices.BinarySearch(s.names, after+"\x00")
	return slices.Clone(s.names[i:min(i+n, len(s.names))]), nil
}

func (s *waitingNames) Heads(ctx context.Context, names []string) (heads []jobdriver.Head, err error) {
	behind := 1
	if s.changed.Load() {
		behind, err = 2, s.fault(ctx, names)
	}
	for _, name := range names {
		heads = append(heads, jobdriver.Head{First: jobdriver.OrderedJob{Lock: name, ID: "1", State: jobdriver.Scheduled}, Behind: behind})
	}
	return heads, err
}

func TestASummaryThatCannotBeCheckedShowsItsAgeAndHoldsUpNoOther(t *testing.T) {
	const names, outage = 200, 2 * time.Minute
	for name, c := range map[string]struct {
		mostStale int
		fault     func(context.Context, []string) error
	}{
		"one name is unreadable": {4, func(_ context.Context, names []string) error {
			if slices.Contains(names, "000") {
				return errors.New("unreadable")
			}
			return nil
		}},
		"every read times out": {names, func(ctx context.Context, _ []string) error { <-ctx.Done(); return ctx.Err() }},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				locks := core.NewInMemory(core.WithLogger(zap.NewNop()))
				defer func() { expect.OK(t, locks.Close()); time.Sleep(time.Minute) }()
				system := &waitingNames{fault: c.fault}
				for i := range names {
					system.names = append(system.names, fmt.Sprintf("%03d", i))
				}
				for range 3 {
					_, err := locks.NewParker("jobs", system)
					expect.OK(t, err)
					time.Sleep(10370 * time.Millisecond) // out of step with the others
				}
				system.changed.Store(true)
				time.Sleep(outage)
				stale := 0
				for s, err := range locks.Sequences(t.Context(), "") {
					expect.OK(t, err)
					if s.Behind == 2 {
						continue
					}
					if stale++; time.Since(s.Time) < outage {
						t.Fatalf("the wrong summary of %s is said to be %v old", s.First.Lock, time.Since(s.Time))
					}
				}
				if stale == 0 || stale > c.mostStale {
					t.Errorf("%d summaries are wrong", stale)
				}
			})
		})
	}
}
