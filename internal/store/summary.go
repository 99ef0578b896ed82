package store

import "time"

// SummaryLife is how long a summary lasts after it was put.
const SummaryLife = 24 * time.Hour

// Summary is a text about the ordered jobs that one namespace has for one lock.
// The jobs' order is kept by their own system, which an operator's tools cannot
// reach, so the workers copy what those need into the store.
type Summary struct {
	// Lock and Namespace are any bytes. Text is printable ASCII without spaces.
	Lock, Namespace, Text string
	// At is when it was put. The store sets it.
	At Time
}

// PutSummaries replaces the summaries with the same Lock and Namespace, and returns
// the ones that it replaced. An empty Text only removes.
type PutSummaries struct{ Summaries []Summary }

// ListSummaries lists Count summaries of the locks whose names start with Prefix.
// Those of the lock that is named Prefix come first.
type ListSummaries struct {
	Prefix string
	// After is empty, or the [Result.Cursor] of the page before.
	After string
	Count int
}

func (PutSummaries) isOp()  {}
func (ListSummaries) isOp() {}
