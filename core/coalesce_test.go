package core_test

import (
	"context"
	"errors"
	"testing"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/testing/expect"
)

// checker is a job system whose jobs never come back.
type checker func(jobdriver.ParkedJob) (bool, error)

func (checker) Wake(_ context.Context, jobs []jobdriver.ParkedJob) ([]jobdriver.WakeResult, error) {
	return make([]jobdriver.WakeResult, len(jobs)), nil
}

func (c checker) WillRun(_ context.Context, job jobdriver.ParkedJob) (bool, error) { return c(job) }

// coalescing returns a function that delivers a job, and reports whether it was skipped.
func coalescing(t *testing.T, c *core.Client, namespace string, check checker) func(id, jobType string) bool {
	t.Helper()
	p, err := c.NewParker(namespace, check, core.WithWaitSlots(0))
	expect.OK(t, err)
	return func(id, jobType string) bool {
		ran := false
		err := p.Do(t.Context(), "k", jobdriver.Delivery{Job: jobdriver.Job{ID: id}, Type: jobType, Policy: core.PolicyCoalesce},
			func(context.Context) error { ran = true; return nil })
		return !ran && err == nil
	}
}

func TestAJobIsCoalescedOnlyIntoOneOfItsTypeThatCanRun(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		c := open()
		check := func(job jobdriver.ParkedJob) (bool, error) {
			if job.ID == "unknown" {
				return true, errors.New("the database is down")
			}
			return job.ID != "deleted", nil
		}
		skipped, skippedElsewhere := coalescing(t, c, "here", check), coalescing(t, c, "elsewhere", check)
		hold(t, c, "k")
		enqueue(t, c, "k")
		expect.Equal(t, "into a plain waiter", skipped("deleted", "sync"), false)
		expect.Equal(t, "into a deleted job", skipped("unknown", "sync"), false)
		expect.Equal(t, "into a job that cannot be checked", skipped("1", "sync"), false)
		expect.Equal(t, "into another type", skipped("2", "export"), false)
		expect.Equal(t, "into another application", skippedElsewhere("3", "sync"), false)
		expect.Equal(t, "into its own kind", skipped("4", "sync"), true)
		expect.Equal(t, "into its own kind, further back", skipped("5", "export"), true)
		expect.Equal(t, "in line", inspect(t, c, "k").Parked, 5)
	})
}

func TestAJobIsNotCoalescedIntoOneThatStartsMeanwhile(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		c := open()
		lease := hold(t, c, "k")
		var skipped func(id, jobType string) bool
		skipped = coalescing(t, c, "here", func(job jobdriver.ParkedJob) (bool, error) {
			expect.OK(t, lease.Release(t.Context()))
			skipped(job.ID, "sync") // it runs
			return true, nil
		})
		expect.Equal(t, "the first", skipped("1", "sync"), false)
		expect.Equal(t, "the second", skipped("2", "sync"), false)
	})
}
