package compat

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/queuedlock/qlock/dedupe"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/expect"
)

const format1 = "testdata/format1/dump.txt"

func TestWhatFormat1StoredOpensWhole(t *testing.T) {
	t.Parallel()
	in := restore(t, format1, onRedis, justWritten)
	locks := in.client(t)

	holder := wantBusy(t, locks, "held").Holder
	if holder.Client.Label != "released" || holder.TTL != time.Hour || holder.Metadata["order"] != "7 & 8" {
		t.Errorf("the holder is %+v", holder)
	}
	in.checkDetached(t, locks)
	checkAnswers(t, dedupe.New[string](locks, in.rdb, "reports"))

	var line []string
	for request, err := range locks.Line(t.Context(), "queue") {
		expect.OK(t, err)
		line = append(line, fmt.Sprint(request.State, " ", request.Priority, " ", request.Job.ID))
	}
	want := []string{"waiting 5 ", "waiting 0 ", "parked 0 queue-0", "parked 0 1", "parked 0 queue-2", "parked 0 2"}
	if !slices.Equal(line, want) {
		t.Errorf("the line is %q, want %q", line, want)
	}
}

func TestTheJobsThatFormat1ParkedAreWoken(t *testing.T) {
	t.Parallel()
	ledger := restore(t, format1, onRedis, expired).serve(t, fleet.Server{})
	got := awaitRuns(t, ledger, "queue", 4)
	if slices.Sort(got); !slices.Equal(got, []string{"queue-0", "queue-1", "queue-2", "queue-3"}) {
		t.Errorf("%q ran", got)
	}
}
