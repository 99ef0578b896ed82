package store

import "time"

// SummaryLife is how long a summary lasts after it was written.
const SummaryLife = 24 * time.Hour

// Summary is a text about the ordered jobs that one namespace has for one lock.
// The jobs' order is kept by their own system, which an operator's tools cannot
// reach, so the workers copy what those need into the store.
type Summary struct {
	// Lock and Namespace are any bytes. Text is printable ASCII without spaces.
	Lock, Namespace, Text string
	// At is when it was written. The store sets it.
	At Time
}

// StandsFor reports whether the stored summary s makes it needless to write next.
func (s Summary) StandsFor(next Summary, now Time) bool {
	return s.Text == next.Text && now.Sub(s.At) < SummaryLife/2
}

// SummarySet names one set of summaries. The zero value is that of the sequences.
type SummarySet string

// Rounds has a summary for each namespace, which is also its Lock, of how far the others have been checked.
const Rounds SummarySet = "rounds"

// PutSummaries replaces the summaries with the same Lock and Namespace, and returns
// the ones that it replaced. An empty Text only removes. One that [Summary.StandsFor] the new one stays as
// it is, and is returned too.
type PutSummaries struct {
	Set       SummarySet
	Summaries []Summary
}

// ListSummaries lists Count summaries of the locks whose names start with Prefix.
// Those of the lock that is named Prefix come first.
type ListSummaries struct {
	Set    SummarySet
	Prefix string
	// After is empty, or the [Result.Cursor] of the page before.
	After string
	Count int
}

func (PutSummaries) isOp()  {}
func (ListSummaries) isOp() {}
