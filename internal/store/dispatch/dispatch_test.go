package dispatch

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// hungNode answers nothing. Its driver gives up on a batch after patience.
type hungNode struct{ patience time.Duration }

func (n hungNode) Apply(batch []*Call) {
	time.Sleep(n.patience)
	for _, c := range batch {
		c.Fail(store.Result{}, store.ErrUnavailable)
	}
}

func (hungNode) Suspect() {}

func TestADriversOwnTimeOutDoesNotPassForAnAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const timeout = 3 * time.Second
		d := New("node", hungNode{5 * time.Second}, Config{Timeout: timeout, Failures: 100, Done: t.Context().Done()})
		submit := func() <-chan error {
			outcome := make(chan error, 1)
			d.Submit(NewCall(t.Context(), store.Check{Lock: "a"}, func(_ store.Result, err error) { outcome <- err }))
			synctest.Wait()
			return outcome
		}
		<-submit() // its driver returns while the next two hold the connections
		submit()
		submit()
		start := time.Now()
		if err := <-submit(); !errors.Is(err, store.ErrUnavailable) || time.Since(start) > timeout*5/4 {
			t.Errorf("a queued call ended with %v after %v, want an outage after about %v", err, time.Since(start), timeout)
		}
		time.Sleep(time.Minute) // lets the drivers return
	})
}
