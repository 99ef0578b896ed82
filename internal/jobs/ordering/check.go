package ordering

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/store"
)

// Nothing announces that an operator has deleted a first job. So the processes walk over the
// names, each at a steady pace. That costs the same however many names there are, and a
// round takes longer instead.
const (
	checkEvery = time.Second
	// A process takes a page of the names with jobs waiting, and one of the summaries. It then pauses
	// for long enough to keep to namesPerSecond.
	waitingPage, namesPerSecond = 256, 64
	// The other names can only have a job to clear away. They get a quarter as much, and at least otherPage.
	otherPage = 16
	// pageGap is the least time between the pages of all the processes, each of which is a write.
	pageGap = checkEvery / 2
	// formerSummaryLife is how long a summary under an earlier namespace may go unconfirmed. Until
	// then a process that still has that namespace may be checking it.
	formerSummaryLife = 30 * time.Second
)

// checker belongs to the goroutine of [Orderer.checkNames].
type checker struct {
	*Orderer
	// round is a copy of the stored one, by which the walks go on while the store fails.
	round round
	// confirmed is for the next write of the round, from a walk whose last page this process has published.
	confirmed store.Time
	others    string // the cursor of the walk over all names
	// size is that of the last page, and stalled says that one of its sequences was.
	size    int
	stalled bool
}

// checkNames runs until the parker is closed.
func (o *Orderer) checkNames() {
	c := checker{Orderer: o}
	for pause := checkEvery / 10; background.Sleep(o.life(), pause); {
		start := time.Now()
		_ = o.step(o.life(), c.checkPage)
		// A slow page must not keep the job system busy. But where one sequence had
		// stalled, as after a bulk deletion, the next may have too.
		pause = min(max(checkEvery, checkEvery*time.Duration(c.size)/namesPerSecond, 10*time.Since(start)), 5*checkEvery)
		if c.stalled && c.round.waiting != "" {
			pause = 0
		}
	}
}

// checkPage takes the next page of the round, advances its sequences and publishes their summaries.
func (c *checker) checkPage(ctx context.Context) error {
	c.checking.Lock()
	defer c.checking.Unlock()
	hurried := c.stalled
	c.size, c.stalled = 0, false
	rounds, _ := ReadRounds(ctx, c.call)
	if stored, found := rounds.byNamespace[c.namespace()]; found {
		if c.round = stored; !hurried && rounds.now.Sub(stored.written).Abs() < pageGap {
			return nil
		}
	}
	for namespace, other := range rounds.byNamespace {
		if rounds.now.Sub(other.written) > store.SummaryLife {
			c.session.Send(removeRound(namespace))
		}
	}
	c.round.confirmed = max(c.round.confirmed, c.confirmed)
	before := c.round
	waiting, err := c.nextNames(ctx, &c.round.waiting, waitingPage, true)
	if err != nil {
		return err
	}
	others, err := c.nextNames(ctx, &c.others, max(len(waiting)/4, otherPage), false)
	if err != nil {
		return err
	}
	summarized, isLast := c.nextSummarized(ctx, rounds)
	c.size = max(len(waiting), len(summarized))
	// The page is taken before it is checked, so that the next process goes on with another.
	isShared := len(summarized) > 0 || c.round.waiting != before.waiting || c.round.summary != before.summary
	if isShared {
		c.saveRound(ctx)
	}
	published, err := c.checkAll(ctx, slices.Compact(slices.Sorted(slices.Values(slices.Concat(waiting, others, summarized)))))
	switch {
	case published && isLast:
		c.confirmed = c.round.began
	case !published && isShared:
		c.round.began = 0
		c.saveRound(ctx)
	}
	return err
}

func (c *checker) saveRound(ctx context.Context) {
	_, _ = c.call(ctx, c.round.put(c.namespace()))
}

// checkAll advances those of the names that have stalled, and reports whether it has published the summaries of all.
func (c *checker) checkAll(ctx context.Context, names []string) (published bool, _ error) {
	if len(names) == 0 {
		return true, nil
	}
	heads, unread, err := c.readHeads(ctx, names)
	var due []string
	for _, head := range heads {
		if hasStalled(head.First) {
			due = append(due, head.First.Lock)
		}
	}
	advanceErr := c.advanceEach(ctx, slices.Concat(due, unread))
	if len(due) > 0 {
		heads, unread, err = c.readHeads(ctx, names)
	}
	err = cmp.Or(advanceErr, err)
	c.stalled = len(due) > 0 && err == nil
	if names = slices.DeleteFunc(names, func(name string) bool { return slices.Contains(unread, name) }); len(names) == 0 {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	return c.publish(ctx, names, heads) == nil && len(unread) == 0, err // the order does not depend on the store
}

// readHeads also returns the names that it could not read. One name may be at fault, and must not keep the
// rest from moving. So after each of a few failures it tries the two halves.
func (c *checker) readHeads(ctx context.Context, names []string) (heads []jobdriver.Head, unread []string, first error) {
	const mostFailures = 8
	parts := [][]string{names}
	for failures := 0; len(parts) > 0 && failures < mostFailures; parts = parts[1:] {
		part := parts[0]
		found, err := c.sequencer.Heads(ctx, part)
		if err == nil {
			heads = append(heads, found...)
		} else if first, failures = cmp.Or(first, err), failures+1; len(part) > 1 {
			parts = append(parts, part[:len(part)/2], part[len(part)/2:])
		} else {
			unread = append(unread, part...)
		}
	}
	return heads, append(unread, slices.Concat(parts...)...), first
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
func (c *checker) nextSummarized(ctx context.Context, rounds Rounds) (names []string, isLast bool) {
	r := &c.round
	result, err := c.call(ctx, store.ListSummaries{After: r.summary, Count: waitingPage})
	if err != nil {
		return nil, false
	}
	if r.summary == "" {
		r.began = result.Now
	}
	if r.summary, isLast = result.Cursor, len(result.Summaries) < waitingPage; isLast {
		r.summary = ""
	}
	for _, s := range result.Summaries {
		switch age := result.Now.Sub(rounds.Seen(s)); {
		case s.Namespace == c.namespace():
			names = append(names, s.Lock)
		case rounds.now == 0: // they could not be read
		case age > store.SummaryLife, age > formerSummaryLife && c.parker.Serves(s.Namespace):
			c.removeSummary(s)
		}
	}
	return names, isLast
}

func (o *Orderer) removeSummary(s store.Summary) {
	s.Text = ""
	o.session.Send(store.PutSummaries{Summaries: []store.Summary{s}})
}
