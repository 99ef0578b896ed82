package tutorial

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/hibiken/asynq"

	"github.com/queuedlock/qlock/core"
	asynqlock "github.com/queuedlock/qlock/middleware/asynq"
)

// hungLedger answers only when its caller gives up.
type hungLedger struct{ Ledger }

func (hungLedger) Balance(ctx context.Context, _ int) (int, error) {
	<-ctx.Done()
	return 0, ctx.Err()
}

func TestARefundGivesUpOnABusyAccount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		locks := core.NewInMemory()
		defer locks.Close()
		if _, err := locks.Acquire(t.Context(), "account:7"); err != nil {
			t.Fatal(err)
		}
		if err := refund(t.Context(), locks, hungLedger{}, Charge{AccountID: 7}); !errors.Is(err, core.ErrBusy) {
			t.Errorf("got %v, want ErrBusy", err)
		}
	})
}

func TestAHungRefundIsCancelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		locks := core.NewInMemory()
		defer locks.Close()
		if err := refund(t.Context(), locks, hungLedger{}, Charge{AccountID: 7}); !errors.Is(err, core.ErrExpired) {
			t.Errorf("got %v, want ErrExpired", err)
		}
	})
}

func TestTasksAndRefundsNameTheSameLock(t *testing.T) {
	key := asynqlock.PayloadField("account:", "account_id")
	name, err := key(t.Context(), asynq.NewTask("charge", []byte(`{"account_id": 7}`)))
	if want := (Charge{AccountID: 7}).LockName(); err != nil || name != want {
		t.Errorf("got %q, %v, want %q", name, err, want)
	}
}
