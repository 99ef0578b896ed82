// Package tutorial is the billing service of docs/tutorial.md.
package tutorial

import (
	"context"
	"fmt"
)

// Charge is a job's arguments.
type Charge struct {
	AccountID int `json:"account_id"`
	Cents     int `json:"cents"`
}

// Kind is the job's type in asynq and its kind in River.
func (Charge) Kind() string { return "charge" }

// LockName names the lock of the charge's account.
func (c Charge) LockName() string { return fmt.Sprint("account:", c.AccountID) }

// Ledger has the accounts' balances.
type Ledger interface {
	Balance(ctx context.Context, account int) (int, error)
	SetBalance(ctx context.Context, account, cents int) error
}

// apply reads a balance and then writes it, so two calls for one account must not overlap.
func apply(ctx context.Context, ledger Ledger, c Charge) error {
	balance, err := ledger.Balance(ctx, c.AccountID)
	if err != nil {
		return err
	}
	return ledger.SetBalance(ctx, c.AccountID, balance-c.Cents)
}
