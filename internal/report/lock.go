package report

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/queuedlock/qlock/core"
)

// Status is the state of a lock in one word.
type Status string

// The states of a lock.
const (
	Free        Status = "free"
	Held        Status = "held"
	Stalled     Status = "stalled"      // its holder has stopped renewing, or has run out of time
	Evicted     Status = "evicted"      // its holder was evicted, and has yet to confirm that it has stopped
	Quarantined Status = "quarantined"  // it has no holder, and Redis may have lost data
	Reserved    Status = "reserved"     // it is kept for a woken job
	Unclaimed   Status = "unclaimed"    // it has a line, but no holder
	Blocked     Status = "blocked"      // it has no holder, and the first in line waits for another lock
	Paused      Status = "paused"       // it has no holder, and is paused
	RateLimited Status = "rate-limited" // it has room, and only its rate holds the line back
	Unreadable  Status = "unreadable"   // see Lock.Error
	Waiting     Status = "waiting"      // it has no holder or line, but ordered jobs wait for an earlier one
	Halted      Status = "halted"       // the same, and that one has failed for good
)

// Lock is a [core.LockInfo], and the ordered jobs of its name.
type Lock struct {
	Name string `json:"name"`
	// RawName is set if the name is not UTF-8, which a JSON string cannot carry.
	RawName    []byte   `json:"name_base64,omitempty"`
	Status     Status   `json:"status"`
	Holding    int      `json:"holding"`
	Waiting    int      `json:"waiting"`
	Parked     int      `json:"parked"`
	Holder     *Request `json:"holder,omitempty"`
	Reserved   int64    `json:"reserved_ms,omitempty"`
	Paused     int64    `json:"paused_ms,omitempty"`
	Quarantine int64    `json:"quarantine_ms,omitempty"`
	NextGrant  int64    `json:"next_grant_ms,omitempty"`
	WaitsFor   string   `json:"waits_for,omitempty"` // if it is Blocked
	Error      string   `json:"error,omitempty"`
	// Sequences has one for each namespace whose ordered jobs wait or are halted.
	Sequences []Sequence `json:"sequences,omitempty"`
	// Jobs has the jobs that were searched for.
	Jobs []Place `json:"jobs,omitempty"`
	// Counted selects the holders and waiters counted here, and no later ones.
	Counted core.Selection `json:"-"`
}

// NewLock describes info.
func NewLock(info core.LockInfo) Lock {
	l := Lock{Name: info.Name, Holding: info.Holders, Waiting: info.Waiting, Parked: info.Parked, Reserved: info.Reserved.Milliseconds()}
	l.Paused, l.Quarantine, l.NextGrant = millisUp(info.Paused), millisUp(info.Quarantine), millisUp(info.NextGrant)
	l.Counted = core.Selection{LastToken: info.LastToken, JoinedBy: info.Time}
	if !utf8.ValidString(l.Name) {
		l.RawName = []byte(l.Name)
	}
	if info.Holder != nil {
		l.Holder = new(newRequest(*info.Holder))
	}
	switch {
	case l.Holder != nil && l.Holding == 1 && l.Holder.Revoked:
		l.Status = Evicted
	case l.Holder != nil && (!info.Locked || l.Holding == 1 && l.Holder.Zombie):
		l.Status = Stalled
	case l.Holder != nil:
		l.Status = Held
	case info.Paused > 0:
		l.Status = Paused
	case info.Quarantine > 0:
		l.Status = Quarantined
	case info.NextGrant > 0:
		l.Status = RateLimited
	case info.Reserved > 0:
		l.Status = Reserved
	case info.Queued():
		l.Status = Unclaimed
	default:
		l.Status = Free
	}
	return l
}

func millisUp(d time.Duration) int64 { return (d + time.Millisecond - 1).Milliseconds() }

// NewUnreadable describes a lock that gave err, for which [IsUnreadable] holds.
func NewUnreadable(name string, err error) Lock {
	l := NewLock(core.LockInfo{Name: name})
	l.Status, l.Error = Unreadable, err.Error()
	return l
}

// lockOf describes what a read of the lock name gave. It fails unless err is nil or about that lock alone.
func lockOf(name string, info core.LockInfo, err error) (Lock, error) {
	switch {
	case IsUnreadable(err):
		return NewUnreadable(name, err), nil
	case err != nil:
		return Lock{}, err
	}
	return NewLock(info), nil
}

// attach adds the name's sequences. now is the store's time, or zero if unknown.
func (l *Lock) attach(sequences []core.Sequence, now time.Time) {
	if now.IsZero() {
		now = time.Now()
	}
	for _, s := range sequences {
		sequence := newSequence(s, now)
		sequence.Worker = l.workerOf(sequence)
		l.Sequences = append(l.Sequences, sequence)
	}
	if l.IsIdle() && len(sequences) > 0 {
		if l.Status = Waiting; l.IsHalted() {
			l.Status = Halted
		}
	}
}

// IsIdle reports whether nobody holds the lock or waits for it, and nothing of its own bars a grant.
func (l Lock) IsIdle() bool { return l.Status == Free || l.Status == Quarantined && l.InLine() == 0 }

// IsHalted reports whether a failed job holds up the name's ordered jobs. The lock
// may be in use all the same, and then Status is about that.
func (l Lock) IsHalted() bool {
	return slices.ContainsFunc(l.Sequences, func(s Sequence) bool { return s.Halted })
}

// Statuses returns Status, and then whichever of Halted and Paused apply besides.
func (l Lock) Statuses() []string {
	all := []string{string(l.Status)}
	if l.IsHalted() && l.Status != Halted {
		all = append(all, string(Halted))
	}
	if l.Paused > 0 && l.Status != Paused {
		all = append(all, string(Paused))
	}
	return all
}

// Behind counts the ordered jobs that wait for earlier ones. They are not in line.
func (l Lock) Behind() (n int) {
	for _, s := range l.Sequences {
		n += s.Behind
	}
	return n
}

// InLine counts the waiters, parked jobs included.
func (l Lock) InLine() int { return l.Waiting + l.Parked }

// Token returns the fencing token of l.Holder, or 0.
func (l Lock) Token() int64 {
	if l.Holder == nil {
		return 0
	}
	return l.Holder.Token
}

// Scan is [core.Client.Locks], except that a lock which cannot be read comes as
// an [Unreadable] one, so that it hides no others. An error ends the scan.
func Scan(ctx context.Context, locks *core.Client, prefix string) iter.Seq2[Lock, error] {
	return func(yield func(Lock, error) bool) {
		for info, err := range locks.Locks(ctx, prefix) {
			lock, err := lockOf(info.Name, info, err)
			if !yield(lock, err) || err != nil {
				return
			}
		}
	}
}

// IsUnreadable reports whether err is about one lock's key, and not about the store.
func IsUnreadable(err error) bool { return errors.Is(err, core.ErrUnreadable) }

// IsUnusable reports whether err shows that the store is down, or refuses this client.
func IsUnusable(err error) bool {
	return errors.Is(err, core.ErrUnavailable) || errors.Is(err, core.ErrRefused) && !IsUnreadable(err)
}

// IsUnanswered reports whether err leaves open what the store has made of a call, or will.
func IsUnanswered(err error) bool {
	return !errors.Is(err, core.ErrRefused) && (errors.Is(err, core.ErrUnavailable) || errors.Is(err, context.DeadlineExceeded))
}
