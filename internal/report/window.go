package report

import (
	"context"
	"iter"
	"math"
	"slices"
	"time"

	"github.com/queuedlock/qlock/core"
)

// Window is one page of the holders, and of the waiters, that match a search.
type Window struct {
	Words       Words
	Skip, Limit int
	// Until is when to stop reading. A line can only be read from its start, so a
	// page or a search far down a very long one takes a while.
	Until time.Time
}

// Select replaces the holders and the line with those in w.
func (d *Detail) Select(ctx context.Context, locks *core.Client, w Window) (err error) {
	d.More = false
	if d.Holders, err = d.read(locks.Holders(ctx, d.Name), w); err != nil {
		return err
	}
	d.Line, err = d.read(locks.Line(ctx, d.Name), w)
	return err
}

func (d *Detail) read(all iter.Seq2[core.Request, error], w Window) ([]Request, error) {
	rows := []Request{}
	for r, err := range all {
		if err != nil {
			return nil, err
		}
		switch row := newRequest(r); {
		case !w.Words.matchRequest(row):
		case w.Skip > 0:
			w.Skip--
		case len(rows) == w.Limit:
			d.More = true
			return rows, nil
		default:
			rows = append(rows, row)
		}
		if time.Now().After(w.Until) {
			d.Cut = true
			break
		}
	}
	return rows, nil
}

// SelectHolders replaces the holders with those that an eviction of chosen is about, and leaves out the line.
func (d *Detail) SelectHolders(ctx context.Context, locks *core.Client, chosen *Lock, until time.Time) error {
	d.More, d.Line = false, nil
	all, err := d.read(locks.Holders(ctx, d.Name), Window{Limit: math.MaxInt, Until: until})
	d.Holders = slices.DeleteFunc(all, func(r Request) bool {
		return r.Token < chosen.Counted.FirstToken || r.Token > chosen.Counted.LastToken
	})
	if !d.Cut {
		chosen.Holding = len(d.Holders)
	}
	return err
}
