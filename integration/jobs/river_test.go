package jobs

import (
	"strings"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestRiverWithoutNotificationsWarnsOnceAndTakesTurns(t *testing.T) {
	remedies := map[fleet.Backend]string{fleet.RiverSQL: "driver with a listener", fleet.RiverPgBouncer: "pool_mode"}
	each(t, []fleet.Backend{fleet.RiverSQL, fleet.RiverPgBouncer}, func(r *rig) {
		sink, logs := observer.New(zap.WarnLevel)
		release := r.hold("a")
		r.serve(fleet.Server{Locks: r.locks(core.WithLogger(zap.New(sink))), Parking: []core.ParkOption{longGrace}})
		jobs := fleet.Series("a", 4, work)
		r.park(jobs...)
		release()
		r.tookTurns(jobs...)
		r.startedInOrder(jobs...)

		testserver.Eventually(r, "a warning", func() bool { return logs.FilterMessageSnippet("FetchPollInterval").Len() > 0 })
		if all := logs.FilterMessageSnippet("River").All(); len(all) != 1 || !strings.Contains(all[0].Message, remedies[r.backend]) {
			r.Errorf("logged %v, want one warning that names the remedy", logs.All())
		}
	})
}
