// Package demo is the workload of the job examples: invoices for a few accounts,
// with a timeline of who held which lock.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/queuedlock/qlock/core"
)

const (
	// TTL is the longest that an invoice may hold its account.
	TTL = time.Second

	workTime      = 250 * time.Millisecond
	finishTimeout = 45 * time.Second
)

// Invoice is a job's arguments.
type Invoice struct {
	Account string `json:"account"`
	Number  int    `json:"number"`
	Hangs   bool   `json:"hangs,omitempty"`
}

// Kind is the job's type in asynq and its kind in River.
func (Invoice) Kind() string { return "invoice" }

// LockName names the lock of the invoice's account.
func (i Invoice) LockName() string { return "account:" + i.Account }

// Invoices returns the workload. The busy account comes first, with more jobs
// than there are workers, and yet does not hold up the others.
func Invoices() []Invoice {
	var all []Invoice
	for _, account := range []string{"acme", "acme", "acme", "acme", "acme", "acme", "bolt", "bolt", "cork", "cork"} {
		all = append(all, Invoice{Account: account, Number: len(all) + 1})
	}
	all[8].Hangs = true
	return all
}

// Run records one run of the workload.
type Run struct {
	out   io.Writer
	start time.Time
	done  chan struct{}

	mu    sync.Mutex
	holds []hold
}

// hold is one invoice's time under its lock.
type hold struct {
	Invoice
	from, to time.Duration
	cause    error // nil unless the work was cancelled
}

// NewRun starts the clock of a run that prints to out.
func NewRun(out io.Writer) *Run {
	fmt.Fprintf(out, "%d invoices, one at a time for each account. One hangs; the lock's TTL is %v.\n\n", len(Invoices()), TTL)
	return &Run{out: out, start: time.Now(), done: make(chan struct{})}
}

// Work stands for a handler's real work. It must run under the account's lock.
func (r *Run) Work(ctx context.Context, invoice Invoice) error {
	lease, ok := core.FromContext(ctx)
	if !ok {
		return errors.New("the invoice is not under a lock")
	}
	h := hold{Invoice: invoice, from: time.Since(r.start)}
	r.say(invoice, fmt.Sprintf("starts, with fencing token %d", lease.Token()))
	finished := time.After(workTime)
	if invoice.Hangs {
		finished = nil
	}
	outcome := "is done"
	select {
	case <-finished:
	case <-ctx.Done():
		h.cause = context.Cause(ctx)
		outcome = "is cancelled: " + h.cause.Error()
	}
	h.to = time.Since(r.start)
	r.say(invoice, outcome)

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.holds = append(r.holds, h); len(r.holds) == len(Invoices()) {
		close(r.done)
	}
	return h.cause
}

func (r *Run) say(invoice Invoice, what string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	fmt.Fprintf(r.out, "%5.2fs  %s  invoice %-2d %s\n", time.Since(r.start).Seconds(), invoice.LockName(), invoice.Number, what)
}

// Finish waits for every invoice, draws the timeline and checks it.
func (r *Run) Finish(ctx context.Context) error {
	select {
	case <-r.done:
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(finishTimeout):
		return fmt.Errorf("the invoices did not finish within %v", finishTimeout)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	draw(r.out, r.holds)
	if err := check(r.holds); err != nil {
		return err
	}
	fmt.Fprintln(r.out, "\nOK: every invoice ran once, none overlapped on an account, and the hung one was cancelled.")
	return nil
}
