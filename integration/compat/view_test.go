package compat

import (
	"fmt"
	"iter"
	"slices"
	"testing"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
)

// view returns a line for each lock, request and sequence that a client sees, with all of it
// that does not depend on the time. A dump has the lines that its own release saw.
func view(t *testing.T, locks *core.Client) (lines []string) {
	t.Helper()
	add := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	for lock, err := range locks.Locks(t.Context(), "") {
		expect.OK(t, err)
		add("%s: holders %d, waiting %d, parked %d, reserved %t, paused %t, held back %t",
			lock.Name, lock.Holders, lock.Waiting, lock.Parked, lock.Reserved > 0, lock.Paused > 0, lock.NextGrant > 0)
		requests := []iter.Seq2[core.Request, error]{locks.Holders(t.Context(), lock.Name), locks.Line(t.Context(), lock.Name)}
		for _, list := range requests {
			for r, err := range list {
				expect.OK(t, err)
				add("%s: %d %s %q of %s %v, job %q %q %q, waits for %q, share %d/%d, rate %v/%d, priority %d, "+
					"TTL %v, extensions %d, re-entries %d, detached %t",
					lock.Name, r.Position, r.State, r.ID, r.Client.Label, r.Metadata, r.Job.Namespace, r.Job.Queue, r.Job.ID,
					r.WaitsFor, r.Weight, r.Limit, r.Interval, r.Burst, r.Priority, r.TTL, r.Extensions, r.Reentries, r.Detached)
			}
		}
	}
	for s, err := range locks.Sequences(t.Context(), "") {
		expect.OK(t, err)
		first := s.First
		add("%s: in %s, %d behind %s %s %s, which is %s, failed %t, halted %t",
			first.Lock, s.Namespace, s.Behind, first.Queue, first.ID, first.Type, first.State, first.HasFailed, first.Halted)
	}
	slices.Sort(lines)
	return lines
}
