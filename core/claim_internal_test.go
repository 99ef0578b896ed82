package core

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

func TestAnOlderReplyDoesNotCancelANoticeToCheck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := NewInMemory()
		defer c.Close()
		cl := &claim{trace: c.ownTrace(), name: "k", id: "a"}
		farOff := store.Result{Status: store.Status{State: store.Waiting, First: true, Now: 1, Check: store.Time(1).Add(time.Hour)}}
		cl.confirm(time.Now(), farOff)
		cl.hear(store.Status{State: store.Waiting, Now: 2, Check: store.Time(2).Add(time.Second)})
		cl.confirm(time.Now(), farOff)

		time.Sleep(2 * time.Second)
		// The store has never heard of the claim, as a check finds out.
		if phase, _, _ := cl.state(); phase != ended {
			t.Error("the waiter did not check")
		}
	})
}
