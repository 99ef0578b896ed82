package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"
)

// event changes an account's balance. Number counts the account's events from 1.
type event struct {
	Account string `json:"account"`
	Number  int    `json:"number"`
	Amount  int    `json:"amount"`
}

// If acme's withdrawals passed the deposit that fails, they would overdraw it.
var (
	flaky  = event{"acme", 2, 100}
	events = []event{
		{"acme", 1, 10}, flaky, {"bolt", 1, 50}, {"acme", 3, -80}, {"bolt", 2, -20}, {"acme", 4, -30}, {"bolt", 3, -30},
	}
)

// ledger applies events, and checks their order.
type ledger struct {
	out   io.Writer
	start time.Time
	done  chan error

	mu             sync.Mutex
	last, balances map[string]int
	applied        int
	hasFailed      bool
}

func newLedger(out io.Writer) *ledger {
	fmt.Fprintf(out, "%d events, 4 workers. One event fails once, and only its own account waits for it.\n\n", len(events))
	return &ledger{out: out, start: time.Now(), done: make(chan error, len(events)+1), last: map[string]int{}, balances: map[string]int{}}
}

func (l *ledger) apply(e event) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	fmt.Fprintf(l.out, "%5.2fs  %s  event %d  %+4d  ", time.Since(l.start).Seconds(), e.Account, e.Number, e.Amount)
	if e == flaky && !l.hasFailed {
		l.hasFailed = true
		fmt.Fprintln(l.out, "fails, and will be retried")
		return errors.New("the bank did not answer")
	}
	if e.Number != l.last[e.Account]+1 {
		l.done <- fmt.Errorf("event %d of %s came after event %d", e.Number, e.Account, l.last[e.Account])
	}
	l.last[e.Account] = e.Number
	l.balances[e.Account] += e.Amount
	fmt.Fprintf(l.out, "balance %d\n", l.balances[e.Account])
	if l.applied++; l.applied == len(events) {
		l.done <- nil
	}
	return nil
}

// finish waits for every event, or for one that is out of order.
func (l *ledger) finish(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 45*time.Second)
	defer cancel()
	select {
	case err := <-l.done:
		if err == nil {
			fmt.Fprintln(l.out, "\nOK: each account's events were applied in order, through the failure.")
		}
		return err
	case <-ctx.Done():
		return fmt.Errorf("the events were not all applied: %w", ctx.Err())
	}
}
