package queue

import (
	"cmp"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// Storage holds one lock: a header, and records by id. The rules read only the
// records that they need, so a store never has to load a whole line.
//
// A read sees the writes before it. No method fails: a store that can should note
// the error, answer with zero values from then on, and discard the writes.
type Storage interface {
	Header() Header
	SetHeader(Header)

	Get(id string) (Record, bool)
	// Put adds a record, or replaces the one with its id.
	Put(Record)
	Delete(id string)

	// List returns the first n records in a state whose Place is past after.
	List(state store.State, after string, n int) []Record
	// Rank counts the records in a state whose Place is before place. A count above
	// [store.Batch] may be an estimate.
	Rank(state store.State, place string) int
	// LastBefore returns the last Place in a state that is before place, or "".
	LastBefore(state store.State, place string) string
	// At returns the record in a state that has the given rank, or the zero Record.
	At(state store.State, rank int) Record
	// Due returns the first n records, by Deadline and then by id, whose
	// deadline is not after by.
	Due(by store.Time, n int) []Record
	// NextDeadline returns the earliest deadline of all the records.
	NextDeadline() store.Time
	// HeldBy reports whether a holder has the given Job.
	HeldBy(job string) bool
	// CountIDs counts the records whose id starts with prefix.
	CountIDs(prefix string) int
}

// Header is what a lock has besides its records. An unused lock has the zero Header.
type Header struct {
	Token    int64         // of the latest grant
	Arrivals int64         // the greatest number that a place has had
	Weight   int64         // of all holders
	Reserved store.Time    // until when the free lock is kept for a parked job
	Hold     time.Duration // a moving average of how long holders stay
	Previous string        // the About of the last leader

	// Records counts all the records, tombstones too, and the rest count by state.
	Records, Held, Waiting, Parked, Woken, Passed, Elsewhere int
	// Flow counts the records that are due to a rate, a pause or a job with several locks.
	Flow int
}

// Record is a holder, a waiter, a parked job's place, or a tombstone. A tombstone
// is in the state Evicted or Released, has no Place, and expires like the others.
type Record struct {
	store.Entry
	Secret string // a detached holder's

	Shuffled   bool // a waiter that may swap places
	AtTurn     bool // a parked job that is not to be woken ahead of its turn, or one elsewhere that was waiting here
	WokenEarly bool // a job that was
	Missed     bool // a job that waits elsewhere, and has had to pass up a turn

	// Two kinds of tombstone carry more: that of an Evict has its outcome, and
	// one that tracks a walk along the line has the place that it has reached.
	Eviction store.Eviction
	Cursor   string
}

// NoLimit stands for a limit of zero, and sorts after every real one.
const NoLimit = 9_999_999_999_999

func (r *Record) limit() int64 { return cmp.Or(int64(r.Limit), NoLimit) }

// HolderPlace returns the place of a holder: its limit, and then its token.
func HolderPlace(limit int, token int64) string {
	return string(store.AppendPadded(store.AppendPadded(make([]byte, 0, holderPlaceLen), cmp.Or(int64(limit), NoLimit), 13), token, 16))
}

// capacity is how many requests like r can hold the lock together.
func (r *Record) capacity() int64 { return r.limit() / int64(r.Weight) }

func (r *Record) isTombstone() bool { return r.State == store.Evicted || r.State == store.Released }

func (r *Record) wasWoken() bool { return r.State == store.Woken || r.State == store.Passed }

// isWaitingHere is false for a job that has so far only kept its rank.
func (r *Record) isWaitingHere() bool { return r.State != store.Elsewhere || r.AtTurn }

func (r *Record) hasMissed() bool { return r.Missed || r.Parking.ClaimEnd != 0 }

func (r *Record) isFlow() bool {
	return r.Rate.Interval != 0 || r.State == store.Elsewhere || r.Parking.ClaimEnd != 0 || r.ID == rateID || r.ID == pauseID
}

// PlaceID is the id of a job's parked place.
func PlaceID(job string) string { return "@" + job }
