package report

import (
	"fmt"
	"slices"
	"time"

	"github.com/queuedlock/qlock/core"
)

// These sentences say why a lock's line waits, and what to do about it.

// EvictionEffect says when an evicted holder's lock passes on.
const EvictionEffect = "The lock passes on once the holder's process has cancelled its work or, " +
	"if it does not answer, within the liveness timeout."

// UnknownOutcome is for an eviction whose error [IsUnanswered].
const UnknownOutcome = "The store did not confirm the eviction, so its outcome is unknown."

// absenceRemedy names every cause, since the lock does not record which applies.
const absenceRemedy = "Check that the job's queue is not paused, that its workers run and are not all busy, " +
	`and that they do not log "could not wake".`

func millis(n int64) string { return Duration(time.Duration(n) * time.Millisecond) }

// ExplainEviction says what follows if the lock's holders are evicted.
func (l Lock) ExplainEviction() []string {
	return append([]string{EvictionEffect}, l.ExplainOrderedEviction()...)
}

// ExplainOrderedEviction is what [EvictionEffect] leaves out if an ordered job holds the lock.
func (l Lock) ExplainOrderedEviction() (said []string) {
	for _, s := range l.Sequences {
		if l.Holder != nil && l.Holder.Job.isSame(s.First) {
			said = append(said, s.explainFailure())
		}
	}
	return said
}

func (d *Detail) explainHold() []string {
	switch h := d.Holder; {
	case d.Status == Free:
		return []string{"Nobody holds this lock or waits for it. " +
			"A job that is not running has not reached it: look in the job's queue, and check the lock's name."}
	case d.Status == Waiting, d.Status == Halted:
		return nil // the sequences say it all
	case d.Status == Reserved:
		return []string{"Nobody holds it. It is kept for " + millis(d.Reserved) + " more for a woken job, which has not come back yet."}
	case d.Status == Unclaimed:
		return []string{"Nobody holds it, and nobody in line has come for it."}
	case h == nil:
		return []string{"Nobody holds it."}
	case d.Status == RateLimited:
		return []string{"It has " + Count(d.Holding, "holder") + " and room for more, so an eviction would not help."}
	case d.Status == Evicted:
		return append([]string{fmt.Sprintf("The holder, %s, was evicted.", h.Who())}, d.ExplainEviction()...)
	case d.Status == Stalled:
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
		return []string{who, "It is alive and has no TTL, so it keeps the lock until its work returns. If that hangs, qlock unlock evicts it."}
	}
}

func (d *Detail) explainTime() (said []string) {
	if d.Paused > 0 {
		said = append(said, "It is paused, and is granted to nobody for "+millis(d.Paused)+" more. qlock unpause lifts that.")
	}
	if d.Quarantine > 0 {
		said = append(said, explainQuarantine(d.Quarantine))
	}
	if d.NextGrant > 0 {
		said = append(said, "Its rate allows the next grant in "+millis(d.NextGrant)+". Wait, or raise the rate that its callers ask for.")
	}
	return said
}

func explainQuarantine(left int64) string {
	return "Redis may have lost data in a restart, a failover or an eviction, so it grants no lock for " +
		millis(left) + " more, until any holder that it forgot has stopped."
}

func (d *Detail) explainSequences() (said []string) {
	for _, s := range d.Sequences {
		s.inLine = slices.ContainsFunc(d.Line, func(r Request) bool { return r.Job.isSame(s.First) })
		said = append(said, s.explain(len(d.Sequences) > 1)...)
	}
	if d.SequencesError != "" {
		said = append(said, "Whether ordered jobs wait is unknown: "+Message(d.SequencesError))
	}
	return said
}

func (d *Detail) explainLine() []string {
	if len(d.Line) == 0 {
		if d.Status == Free || d.Status == Waiting || d.Status == Halted {
			return nil
		}
		return []string{"Nobody is in line."}
	}
	head := d.Line[0]
	said := []string{fmt.Sprintf("%s in line. First is %s, there for %s.", Number(d.InLine()), head.Who(), head.Age())}
	if head.WaitsFor != "" {
		effect := "It has missed a turn before, so this lock is kept for it."
		if head.State == core.StateStandingBy {
			effect = "It keeps its rank here, and others in this line may pass it."
		}
		return append(said, "That job waits for another of its locks, "+Text(head.WaitsFor)+". "+effect, "Look at that lock for the reason.")
	}
	if head.State == core.StatePassedOver {
		said = append(said, "That job was woken, but did not come back in time. It keeps its rank and holds nobody up.")
	}
	if head.State == core.StatePassedOver || d.Status == Unclaimed {
		said = append(said, absenceRemedy)
	}
	return said
}
