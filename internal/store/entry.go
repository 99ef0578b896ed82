package store

import (
	"crypto/sha256"
	"encoding/hex"
	"strconv"
	"strings"
	"time"
)

// Entry is one request as listed.
type Entry struct {
	ID    string
	State State
	// Place sorts the holders, and the line. For a waiter it is three digits of
	// MaxPriority minus its priority, then twelve that rise with its arrival, or with its round
	// if it has a group.
	Place              string
	Client, Job, About string
	Since              Time
	// It expires Liveness after Renewed.
	Renewed       Time
	Liveness      time.Duration
	TTL           time.Duration
	Weight, Limit int
	Rate          Rate

	Grant   Grant   // zero unless it holds the lock
	Parking Parking // zero unless it is a parked job
}

// Grant is what only a holder has.
type Grant struct {
	At                    Time
	Token                 int64
	Extensions, Reentries int
	Detached, Leads       bool
	// Scheduled is its time under its rate, or zero if it has none.
	Scheduled Time
}

// Parking is what only a parked job has.
type Parking struct {
	// Marker tells this park from the job's earlier and later ones.
	Marker  string
	Grace   time.Duration
	WokenAt Time // of its last wake, if any
	// ClaimEnd is until when the job keeps the lock from those behind it while it waits
	// for another, or zero.
	ClaimEnd Time
}

// Deadline is when the request expires.
func (e *Entry) Deadline() Time {
	alive := e.Renewed.Add(e.Liveness)
	if e.State != Held || e.TTL == 0 {
		return alive
	}
	over := e.Grant.At.Add(e.TTL + Overtime)
	if e.Grant.Detached {
		return over
	}
	return min(alive, over)
}

// IsZombie reports whether the request's client seems to have stopped renewing
// it. A live client renews before half of the timeout has passed.
func (e *Entry) IsZombie(now Time) bool {
	renews := e.State == Waiting || e.State == Held && !e.Grant.Detached
	return renews && now.Sub(e.Renewed) > e.Liveness*2/3
}

// Priority is a waiter's priority.
func (e *Entry) Priority() int {
	if e.State == Held || len(e.Place) < 3 {
		return 0
	}
	class := 0
	for _, digit := range e.Place[:3] {
		class = class*10 + int(digit-'0')
	}
	return MaxPriority - class
}

// revokedPrefix starts no id of a client's.
const revokedPrefix = "!x"

// RevokedID is the id under which the evicted holder id keeps its share of the lock, until
// its client confirms that it has stopped. Nobody renews that id, so it expires otherwise.
func RevokedID(id string) string { return revokedPrefix + id }

// CutRevoked undoes [RevokedID], and reports whether id was one.
func CutRevoked(id string) (string, bool) { return strings.CutPrefix(id, revokedPrefix) }

// IdleID names the record of a lock in which jobs were enrolled, until the lock has no requests. Its Since is
// the time up to which the lock has mostly waited for workers.
const IdleID = "!idle"

// groupField is the one field of a request's About, a URL query, that a store reads.
const groupField = "&g="

// WithGroup returns the About of a request that takes turns with those of other groups.
func WithGroup(about, group string) string {
	digest := sha256.Sum256([]byte(group))
	return about + groupField + hex.EncodeToString(digest[:8])
}

// GroupOf returns a short text for the group in an About, or "" if it has none.
func GroupOf(about string) string {
	_, rest, _ := strings.Cut(about, groupField)
	group, _, _ := strings.Cut(rest, "&")
	return group
}

// PlaceOf returns the place with the number n.
func PlaceOf(terms Terms, n int64) string {
	if terms.Try { // behind everyone, it can be granted only if it passes nobody
		terms.Priority = -MaxPriority
	}
	return string(AppendPadded(AppendPadded(make([]byte, 0, 15), int64(MaxPriority-terms.Priority), 3), n, 12))
}

// AppendPadded appends n with leading zeros, so that numbers of one width sort as text. Package fmt
// would take several times as long, on every grant.
func AppendPadded(b []byte, n int64, width int) []byte {
	var buf [20]byte
	digits := strconv.AppendInt(buf[:0], n, 10)
	for range width - len(digits) {
		b = append(b, '0')
	}
	return append(b, digits...)
}
