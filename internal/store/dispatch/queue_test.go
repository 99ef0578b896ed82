package dispatch

import (
	"errors"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// gatedNode passes each batch to the test, and answers it when the test says so.
type gatedNode struct {
	batches chan []store.Op
	answer  chan struct{}
}

func (n gatedNode) Apply(batch []*Call) {
	ops := make([]store.Op, len(batch))
	for i, c := range batch {
		ops[i] = c.Op
	}
	select {
	case n.batches <- ops:
	case <-n.answer:
	}
	<-n.answer
	for _, c := range batch {
		c.Finish(store.Result{}, nil)
	}
}

func (gatedNode) Suspect() {}

// busyDispatcher has every connection in use. next frees one, and returns its next batch.
func busyDispatcher(t *testing.T) (d *Dispatcher, next func() []store.Op) {
	n := gatedNode{make(chan []store.Op), make(chan struct{})}
	d = New("node", n, Config{Timeout: time.Second, Failures: 100, Done: t.Context().Done()})
	t.Cleanup(func() {
		close(n.answer)
		time.Sleep(time.Minute) // lets the runner's clock stop
	})
	for range connections {
		d.Submit(NewCall(t.Context(), store.Echo{}, ignore))
		<-n.batches
	}
	return d, func() []store.Op {
		n.answer <- struct{}{}
		return <-n.batches
	}
}

func ignore(store.Result, error) {}

func TestAReleaseAndAnotherLocksRequestPassAFlood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, next := busyDispatcher(t)
		for i := range 10_000 {
			d.Submit(NewCall(t.Context(), store.Acquire{Lock: "hot", ID: strconv.Itoa(i), Contended: true}, ignore))
			d.Submit(NewCall(t.Context(), store.Release{Lock: "hot", ID: strconv.Itoa(-i), Withdrawal: true}, ignore))
		}
		other, release := store.Acquire{Lock: "other"}, store.Release{Lock: "hot", ID: "holder"}
		d.Submit(NewCall(t.Context(), other, ignore))
		d.Submit(NewCall(t.Context(), release, ignore))

		batch := next()
		if batch[0] != release || !slices.Contains(batch, store.Op(other)) {
			t.Errorf("the next batch is %v, want the release first, and the other lock's request", batch)
		}
		if !slices.Contains(batch, store.Op(store.Acquire{Lock: "hot", ID: "0", Contended: true})) {
			t.Error("the flood's oldest request has no share of the batch")
		}
	})
}

func TestARetractedCallIsNeverSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, next := busyDispatcher(t)
		var outcome error
		d.Submit(NewCall(t.Context(), store.Acquire{ID: "left"}, func(_ store.Result, err error) { outcome = err })).Retract()
		if !errors.Is(outcome, store.ErrNotSent) {
			t.Errorf("got %v, want ErrNotSent at once", outcome)
		}
		d.Submit(NewCall(t.Context(), store.Acquire{ID: "stayed"}, ignore))
		if batch := next(); !slices.Equal(batch, []store.Op{store.Acquire{ID: "stayed"}}) {
			t.Errorf("sent %v", batch)
		}
	})
}

func TestAFullQueueRefusesRequestsButNotReleases(t *testing.T) {
	var q queue
	request := NewCall(t.Context(), store.Acquire{}, ignore)
	for range maxQueued {
		q.push(request)
	}
	if q.push(request) || !q.push(NewCall(t.Context(), store.Release{}, ignore)) {
		t.Error("want the request refused, and the release queued")
	}
}

func TestAShortBatchStillHasTheReleasesFirst(t *testing.T) {
	var q queue
	for _, op := range []store.Op{store.Acquire{Contended: true}, store.Acquire{}, store.Release{}} {
		for range 10 {
			q.push(NewCall(t.Context(), op, ignore))
		}
	}
	batch, _ := q.take(16)
	var got [classes]int
	for _, c := range batch {
		class, _ := classify(c.Op)
		got[class]++
	}
	if want := [classes]int{holding: 10, asking: 6, crowding: 1}; got != want {
		t.Errorf("the classes have %v of the batch, want %v", got, want)
	}
}
