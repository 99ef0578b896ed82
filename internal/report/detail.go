package report

import (
	"context"
	"errors"
	"iter"
	"slices"
	"strings"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/slicex"
)

// Detail is one lock with the first of its holders and of its line.
type Detail struct {
	Lock
	// Summary says in a few sentences what the line is waiting for.
	Summary []string  `json:"summary"`
	Holders []Request `json:"holders"`
	Line    []Request `json:"line"`
	// More says that there are holders or waiters after these. Cut says that time ran
	// out before all of a [Window] was read.
	More bool `json:"more,omitempty"`
	Cut  bool `json:"cut_short,omitempty"`
	// SequencesError is the refusal that kept Sequences from being read, if any.
	SequencesError string `json:"sequences_error,omitempty"`
}

// Describe reads the lock name, with at most limit holders and as many waiters.
// A limit of zero reads all.
func Describe(ctx context.Context, locks *core.Client, name string, limit int) (Detail, error) {
	info, err := locks.Inspect(ctx, name)
	if err != nil {
		return Detail{}, err
	}
	holders, err := first(locks.Holders(ctx, name), limit)
	if err != nil {
		return Detail{}, err
	}
	line, err := first(locks.Line(ctx, name), limit)
	if err != nil {
		return Detail{}, err
	}
	reconcile(&info, holders, line, limit)
	lock, err := refine(ctx, locks, NewLock(info))
	if err != nil {
		return Detail{}, err
	}
	d := Detail{Lock: lock, Holders: slicex.Map(holders, newRequest), Line: slicex.Map(line, newRequest)}
	d.More = d.Holding > len(holders) || d.InLine() > len(line)
	sequences, err := sequencesOf(ctx, locks, name)
	switch {
	case errors.Is(err, core.ErrRefused):
		d.SequencesError = strings.TrimPrefix(err.Error(), "qlock: ")
	case err != nil:
		return Detail{}, err
	}
	d.attach(sequences, info.Time)
	d.Summary = slices.Concat(d.explainHold(), d.explainTime(), d.explainLine(), d.explainSequences())
	return d, nil
}

// reconcile makes info agree with the rows, which were read a moment later.
func reconcile(info *core.LockInfo, holders, line []core.Request, limit int) {
	whole := func(rows []core.Request) bool { return limit == 0 || len(rows) < limit }
	if whole(holders) || info.Holders < len(holders) {
		info.Holders = len(holders)
	}
	for _, r := range holders {
		info.LastToken = max(info.LastToken, r.Token)
	}
	stays := func(r core.Request) bool { return info.Holder != nil && r.ID == info.Holder.ID }
	switch {
	case len(holders) == 0:
		info.Holder, info.Locked = nil, false
	case info.Holders == len(holders) && !slices.ContainsFunc(holders, stays):
		info.Holder, info.Locked = &holders[0], true
	}
	if whole(line) || info.Waiting+info.Parked < len(line) {
		info.Waiting, info.Parked = 0, 0
		for _, r := range line {
			if r.State == core.StateWaiting {
				info.Waiting++
			} else {
				info.Parked++
			}
		}
	}
}

func first(all iter.Seq2[core.Request, error], limit int) (requests []core.Request, _ error) {
	for r, err := range all {
		if err != nil {
			return nil, err
		}
		if requests = append(requests, r); len(requests) == limit {
			break
		}
	}
	return requests, nil
}
