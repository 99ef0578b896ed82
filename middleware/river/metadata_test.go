package riverlock

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

type reminderArgs struct{}

func (reminderArgs) Kind() string { return "reminder" }

func TestMetadataThatIsCopiedToAnotherJobGivesItNoPlace(t *testing.T) {
	eachDatabase(t, func(f *fixture) {
		plain := f.admin
		mw := f.middleware(ByType(map[string]KeyFunc{"sync": JobKind()}), WithPolicy(core.PolicyOrdered))
		f.admin = f.newClient(mw.Configure(&river.Config{Logger: silent}))
		remind := func(client riverClient, args river.JobArgs, metadata []byte) error {
			_, err := client.Insert(f.Context(), args, &river.InsertOpts{Metadata: metadata, ScheduledAt: time.Now().Add(24 * time.Hour)})
			return err
		}
		f.insert("first", &river.InsertOpts{Metadata: []byte(`{"trace": 7}`)})
		expect.OK(f, remind(f.admin, reminderArgs{}, f.job("first").Metadata))
		expect.OK(f, remind(plain, reminderArgs{}, f.job("first").Metadata))

		seen := make(chan string, 10)
		f.serveConfigured(mw, &river.Config{}, 2, func(_ context.Context, job *river.Job[syncArgs]) error {
			if got := string(job.Metadata); strings.Contains(got, "qlock") || job.Args.Name == "first" && !strings.Contains(got, `"trace":7`) {
				f.Errorf("the worker sees %s", job.Metadata)
			}
			defer func() { seen <- job.Args.Name }()
			return remind(plain, syncArgs{Name: "tomorrow"}, job.Metadata)
		})
		f.wantRuns(seen, "first")
		f.insert("second", nil)
		f.wantRuns(seen, "second")

		// Nor does a record of success count for the copy.
		testserver.Eventually(f, "the record", func() bool { return notesOf(f.job("first")).Success != nil })
		_, err := plain.Insert(f.Context(), syncArgs{Name: "copy"}, &river.InsertOpts{Metadata: f.await("first", rivertype.JobStateCompleted).Metadata})
		expect.OK(f, err)
		f.wantRuns(seen, "copy")
	})
}
