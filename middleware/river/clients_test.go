package riverlock

import (
	"context"
	"testing"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"

	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestConfigureGivesEachOrderingClientAnIDUnlessItHasItsOwn(t *testing.T) {
	t.Parallel()
	f := onSQLite(t)
	ordered, waiting := f.ordered(), f.middleware(JobKind())
	first := ordered.Configure(nil)
	second := waiting.Configure(first)
	expect.Equal(f, "both show the policy", showsOrder(first.ID) && showsOrder(second.ID), true)
	expect.Equal(f, "they differ", first.ID != second.ID, true)
	expect.Equal(f, "its own", ordered.Configure(&river.Config{ID: "own"}).ID, "own")
	expect.Equal(f, "with no ordered middleware", waiting.Configure(nil).ID, "")
}

func TestAJobOfAClientWithItsOwnIDCanBeRescuedAfterEarlierJobsAreDeleted(t *testing.T) {
	eachDatabase(t, func(f *fixture) {
		mw, started := f.ordered(), make(chan struct{})
		f.insert("earlier", nil)
		f.serveConfigured(mw, &river.Config{ID: "own"}, 1, func(ctx context.Context, job *river.Job[syncArgs]) error {
			if job.Args.Name != "earlier" {
				close(started)
				<-ctx.Done()
			}
			return nil
		})
		f.await("earlier", rivertype.JobStateCompleted)
		f.insert("a", nil)
		testserver.Receive(f, started)
		_, err := f.admin.JobDelete(f.Context(), f.ids["earlier"])
		expect.OK(f, err)
		running, err := f.started(f.ordered()).sequencer.Running(f.Context())
		expect.OK(f, err)
		expect.Equal(f, "jobs that another process may rescue", len(running), 1)
	})
}
