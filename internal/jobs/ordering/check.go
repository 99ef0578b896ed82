package ordering

import (
	"cmp"
	"context"
	"math/rand/v2"
	"net/url"
	"slices"
	"time"

	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/store"
)

// Nothing announces that an operator has deleted a first job. So the processes walk over the
// names, each taking a page a second. That costs the same however many names there are, and a
// round takes longer instead.
const (
	checkEvery = time.Second
	// Names with jobs waiting matter most. The others can only have a job to clear
	// away, or a summary that is out of date.
	waitingPage, otherPage = 64, 16
	// formerSummaryLife is how long a summary under an earlier namespace may go unrenewed. Until
	// then a process that still has that namespace may be checking it.
	formerSummaryLife = 30 * time.Second
)

// cursors say how far the three walks have got.
type cursors struct {
	waiting, all, summary string
}

// checkNames runs until the parker is closed.
func (o *Orderer) checkNames() {
	var at cursors
	for pause := checkEvery / 10; background.Sleep(o.life(), pause); {
		start, stalled := time.Now(), false
		_ = o.step(o.life(), func(ctx context.Context) (err error) {
			stalled, err = o.checkPage(ctx, &at)
			return err
		})
		// A slow page must not keep the job system busy. But where one sequence had
		// stalled, as after a bulk deletion, the next may have too.
		pause = min(max(checkEvery, 10*time.Since(start)), 5*checkEvery)
		if stalled && at.waiting != "" {
			pause = 0
		}
	}
}

// nextWaiting is nextNames for the names with jobs waiting. While those fill more than a page,
// the cursor is kept in the store, as a summary with no name, so that the processes share a round.
func (o *Orderer) nextWaiting(ctx context.Context, cursor *string) ([]string, error) {
	const mostNamespaces = 16 // summaries with no name come first, one for each namespace
	from := *cursor
	result, err := o.call(ctx, store.ListSummaries{Count: mostNamespaces})
	isCursor := func(s store.Summary) bool { return s.Lock == "" && s.Namespace == o.index() }
	if i := slices.IndexFunc(result.Summaries, isCursor); i >= 0 && err == nil {
		from, _ = url.QueryUnescape(result.Summaries[i].Text) // a damaged one starts the round again
	}
	*cursor = from
	names, err := o.nextNames(ctx, cursor, waitingPage, true)
	if *cursor != from {
		shared := store.Summary{Namespace: o.index(), Text: url.QueryEscape(*cursor)}
		_, _ = o.call(ctx, store.PutSummaries{Summaries: []store.Summary{shared}})
	}
	return names, err
}

// checkPage advances the next sequences and publishes their summaries. It reports
// whether any had stalled.
func (o *Orderer) checkPage(ctx context.Context, at *cursors) (stalled bool, _ error) {
	o.checking.Lock()
	defer o.checking.Unlock()
	waiting, err := o.nextWaiting(ctx, &at.waiting)
	if err != nil {
		return false, err
	}
	others, err := o.nextNames(ctx, &at.all, otherPage, false)
	if err != nil {
		return false, err
	}
	names := slices.Compact(slices.Sorted(slices.Values(slices.Concat(waiting, others, o.nextSummarized(ctx, &at.summary)))))
	if len(names) == 0 {
		return false, nil
	}
	heads, err := o.sequencer.Heads(ctx, names)
	if err != nil { // one name may be at fault, and must not keep the rest from moving
		return false, cmp.Or(o.advanceEach(ctx, names), err)
	}
	var due []string
	for _, head := range heads {
		if hasStalled(head.First) {
			due = append(due, head.First.Lock)
		}
	}
	if stalled, err = len(due) > 0, o.advanceEach(ctx, due); stalled && err == nil {
		heads, err = o.sequencer.Heads(ctx, names)
	}
	if err == nil {
		storeCtx, cancel := context.WithTimeout(ctx, storeTimeout)
		defer cancel()
		_ = o.publish(storeCtx, names, heads) // the order does not depend on the store
	}
	return stalled && err == nil, err
}

// advanceEach gives up after a few failures, as in an outage. It goes in a random order,
// so that names which always fail do not always hide the same others.
func (o *Orderer) advanceEach(ctx context.Context, names []string) (first error) {
	const mostFailures = 4
	failures := 0
	for _, i := range rand.Perm(len(names)) {
		if _, err := o.advance(ctx, names[i]); err != nil {
			if first, failures = cmp.Or(first, err), failures+1; failures == mostFailures {
				break
			}
		}
	}
	return first
}

// nextNames returns the page after the cursor, which it moves on or back to the start.
func (o *Orderer) nextNames(ctx context.Context, cursor *string, n int, waiting bool) ([]string, error) {
	names, err := o.sequencer.Names(ctx, *cursor, n, waiting)
	switch {
	case len(names) == n:
		*cursor = names[n-1]
	case err == nil:
		*cursor = ""
	}
	return names, err
}

// nextSummarized is nextNames for the names that have summaries, which the job system
// may have forgotten. It removes those that other namespaces have abandoned.
func (o *Orderer) nextSummarized(ctx context.Context, cursor *string) (names []string) {
	result, _ := o.call(ctx, store.ListSummaries{After: *cursor, Count: otherPage})
	*cursor = ""
	if len(result.Summaries) == otherPage {
		*cursor = result.Cursor
	}
	for _, s := range result.Summaries {
		switch age := result.Now.Sub(s.At); {
		case s.Namespace == o.namespace():
			names = append(names, s.Lock)
		case age > store.SummaryLife, age > formerSummaryLife && o.parker.Serves(s.Namespace):
			o.removeSummary(s)
		}
	}
	return names
}

func (o *Orderer) removeSummary(s store.Summary) {
	s.Text = ""
	o.session.Send(store.PutSummaries{Summaries: []store.Summary{s}})
}
