package ordering

import (
	"context"
	"net/url"
	"strconv"

	"github.com/queuedlock/qlock/internal/store"
)

// round says how far a namespace's processes have got with checking its names. It is their only write while
// nothing changes, since a summary that is still true is not written again.
type round struct {
	// waiting and summary are the cursors of two walks.
	waiting, summary string
	// began is when the walk over the summaries began, or zero if it has missed some. confirmed is that
	// time of the last whole one.
	began, confirmed store.Time
	written          store.Time
}

// put returns the operation that stores a namespace's round.
func (r round) put(namespace string) store.PutSummaries {
	micros := func(t store.Time) []string { return []string{strconv.FormatInt(int64(t), 10)} }
	fields := url.Values{"w": {r.waiting}, "s": {r.summary}, "b": micros(r.began), "c": micros(r.confirmed)}
	op := removeRound(namespace)
	op.Summaries[0].Text = fields.Encode()
	return op
}

func removeRound(namespace string) store.PutSummaries {
	return store.PutSummaries{Set: store.Rounds, Summaries: []store.Summary{{Lock: namespace, Namespace: namespace}}}
}

// decodeRound leaves a field that it cannot read zero, which starts that walk again.
func decodeRound(s store.Summary) round {
	fields, _ := url.ParseQuery(s.Text)
	micros := func(name string) store.Time {
		n, _ := strconv.ParseInt(fields.Get(name), 10, 64)
		return store.Time(n)
	}
	return round{waiting: fields.Get("w"), summary: fields.Get("s"), began: micros("b"), confirmed: micros("c"), written: s.At}
}

// Rounds has those of all the namespaces.
type Rounds struct {
	byNamespace map[string]round
	now         store.Time
}

// ReadRounds reads them by calls to the store.
func ReadRounds(ctx context.Context, call func(context.Context, store.Op) (store.Result, error)) (Rounds, error) {
	rounds := Rounds{byNamespace: map[string]round{}}
	for op := (store.ListSummaries{Set: store.Rounds, Count: store.Batch}); ; {
		page, err := call(ctx, op)
		rounds.now, op.After = page.Now, page.Cursor
		for _, s := range page.Summaries {
			rounds.byNamespace[s.Namespace] = decodeRound(s)
		}
		if len(page.Summaries) < op.Count {
			return rounds, err
		}
	}
}

// Seen returns the last time at which a process is known to have found a summary true.
func (r Rounds) Seen(s store.Summary) store.Time {
	return max(s.At, r.byNamespace[s.Namespace].confirmed)
}
