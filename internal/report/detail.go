package report

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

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
	d := Detail{Lock: NewLock(info), Holders: slicex.Map(holders, newRequest), Line: slicex.Map(line, newRequest)}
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

// EvictionEffect says when an evicted holder's lock passes on.
const EvictionEffect = "The next in line starts once the holder's process has cancelled its work or, if it does not answer, within the liveness timeout."

func (d *Detail) explainHold() []string {
	h := d.Holder
	switch d.Status {
	case Free:
		return []string{"Nobody holds this lock or waits for it. A job that is not running has not reached it: look in the job's queue, and check the lock's name."}
	case Waiting, Halted:
		return nil // the sequences say it all
	case Paused, Quarantined, RateLimited:
		return []string{"Nobody holds it."}
	case Reserved:
		left := Duration(time.Duration(d.Reserved) * time.Millisecond)
		return []string{"Nobody holds it. It is kept for " + left + " more for a woken job, which has not come back yet."}
	case Unclaimed:
		if len(d.Line) > 0 && d.Line[0].WaitsFor != "" {
			return []string{"Nobody holds it."}
		}
		return []string{"Nobody holds it, and nobody in line has come for it."}
	case Evicted:
		return []string{fmt.Sprintf("The holder, %s, was evicted.", h.Who()), EvictionEffect}
	case Stalled:
		cause := "has run out of time"
		if h.Zombie {
			cause = "has stopped renewing: its process died, hangs or is cut off"
		}
		return []string{fmt.Sprintf("The holder, %s, %s.", h.Who(), cause), "The lock passes on by itself within the liveness timeout."}
	default:
		return d.explainHolders()
	}
}

func (d *Detail) explainHolders() []string {
	h := d.Holder
	who := fmt.Sprintf("Held for %s by %s.", h.Age(), h.Who())
	switch {
	case d.Holding > 1 && h.Limit == 0:
		return []string{fmt.Sprintf("Held by %s. A writer waits for all of them, and later readers wait behind it.", Count(d.Holding, "reader"))}
	case d.Holding > 1:
		return []string{fmt.Sprintf("Held by %s under a limit of %s. The next starts when its weight fits.", Count(d.Holding, "holder"), Number(h.Limit))}
	case h.Detached:
		return []string{who, "The lease is detached: it lasts " + h.Left() + " more, even if that process is gone."}
	case h.TTL > 0:
		return []string{who, "It must let go within " + h.Left() + "."}
	default:
		return []string{who, "It is alive and has no TTL, so it keeps the lock until its work returns."}
	}
}

func (d *Detail) explainTime() (said []string) {
	if d.Paused > 0 {
		said = append(said, "It is paused, and is granted to nobody for "+Duration(time.Duration(d.Paused)*time.Millisecond)+" more. qlock unpause lifts that.")
	}
	if d.Quarantine > 0 {
		said = append(said, explainQuarantine(d.Quarantine))
	}
	if d.NextGrant > 0 {
		said = append(said, "Its rate allows the next grant in "+Duration(time.Duration(d.NextGrant)*time.Millisecond)+".")
	}
	return said
}

func (d *Detail) explainSequences() (said []string) {
	for _, s := range d.Sequences {
		said = append(said, s.explain(len(d.Sequences) > 1)...)
	}
	if d.SequencesError != "" {
		said = append(said, "Whether ordered jobs wait is unknown: "+Message(d.SequencesError))
	}
	return said
}

// absenceCauses names every cause, since the lock does not record which applies.
const absenceCauses = "A job does not come back if its queue is paused, if the workers are stopped or all busy, " +
	"or if waking it failed, which the workers log."

func (d *Detail) explainLine() []string {
	if len(d.Line) == 0 {
		if d.Status == Free || d.Status == Waiting || d.Status == Halted {
			return nil
		}
		return []string{"Nobody is in line."}
	}
	head := d.Line[0]
	said := []string{fmt.Sprintf("%s in line. First is %s, there for %s.", Number(d.InLine()), head.Who(), head.Age())}
	switch other := "That job waits for another of its locks, " + Text(head.WaitsFor) + ". "; {
	case head.State == core.StateStandingBy:
		return append(said, other+"It keeps its rank here, and holds nobody up.")
	case head.State == core.StateParked && head.WaitsFor != "":
		return append(said, other+"It has missed a turn before, so this lock is kept for it.")
	case head.State == core.StatePassedOver:
		said = append(said, "That job was woken, but did not come back in time. It keeps its rank and holds nobody up.")
	}
	if head.State == core.StatePassedOver || d.Status == Unclaimed {
		said = append(said, absenceCauses)
	}
	return said
}
