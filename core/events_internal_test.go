package core

import (
	"testing"
	"time"
)

func TestEventsAllocateNothingWhenNobodyListens(t *testing.T) {
	c := NewInMemory()
	t.Cleanup(func() { _ = c.Close() })
	o := options{metadata: map[string]string{"k": "v"}}
	if n := testing.AllocsPerRun(100, func() {
		trace := c.newTrace(t.Context(), &o)
		trace.report(Event{Kind: EventAcquired, Name: "k", Waited: time.Second})
		trace.reportLater(Event{Kind: EventLost, Name: "k", Err: ErrLost})
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
