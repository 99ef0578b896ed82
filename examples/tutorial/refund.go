package tutorial

import (
	"context"
	"time"

	"github.com/queuedlock/qlock/core"
)

// refund is called outside any job. It takes turns with the jobs of its account.
func refund(ctx context.Context, locks *core.Client, ledger Ledger, c Charge) error {
	return locks.Do(ctx, c.LockName(), func(ctx context.Context) error {
		return apply(ctx, ledger, Charge{AccountID: c.AccountID, Cents: -c.Cents})
	}, core.WithWait(5*time.Second), core.WithTTL(time.Minute))
}
