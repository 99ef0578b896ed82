package session

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

func TestAnOlderReplyDoesNotCancelANotificationToCheck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, 10*time.Second)
		r := s.newRequest("k", "a", 1, 1, nil)
		farOff := store.Result{Status: store.Status{State: store.Waiting, First: true, Now: 1, Check: store.Time(1).Add(time.Hour)}}
		r.handle(replied{time.Now(), farOff})
		r.handle(notified{store.Status{State: store.Waiting, Now: 2, Check: store.Time(2).Add(time.Second)}})
		r.handle(replied{time.Now(), farOff})

		time.Sleep(2 * time.Second)
		// The store has never heard of the request, as a check finds out.
		if r.View().Phase != Ended {
			t.Error("the waiter did not check")
		}
	})
}

// After a pause of the process, the next renewal may be too late to set it.
func TestAGrantSetsTheTimerForItsDeadline(t *testing.T) {
	m, now := machine{lock: "k", liveness: 10 * time.Second}, time.Now()
	fx := m.step(joined{sent: now, result: store.Result{Status: store.Status{State: store.Held, Now: 1, Token: 1}}}, now)
	if want := now.Add(9 * time.Second); fx.phase != Holding || !fx.alarm.Equal(want) {
		t.Fatalf("phase %d with the timer at %v, want it at %v", fx.phase, fx.alarm, want)
	}
	if fx = m.step(timerFired{}, fx.alarm); !fx.lost || !errors.Is(fx.cause, ErrLost) {
		t.Errorf("at its deadline: lost %v, cause %v", fx.lost, fx.cause)
	}
}

func TestAGrantThatAnEvictionOvertookIsNoLoss(t *testing.T) {
	m, now := machine{lock: "k", liveness: 10 * time.Second}, time.Now()
	m.step(notified{store.Status{State: store.Evicted, Now: 2}}, now)
	fx := m.step(joined{sent: now, result: store.Result{Status: store.Status{State: store.Held, Now: 1, Token: 1}}}, now)
	if fx.lost || !errors.Is(fx.cause, ErrLost) {
		t.Errorf("lost %v, cause %v: the caller never held the lock, and gets only an error", fx.lost, fx.cause)
	}
}
