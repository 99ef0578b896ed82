package wire

import (
	"cmp"
	"strings"

	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/queue"
)

// These are the texts of docs/format.md. Each Decode function reports whether it could read its text.

// Header is the first member of a lock's sorted set.
type Header struct {
	queue.Header
	// LeastLimit is the smallest of the holders' limits, or zero if it has to be looked up.
	LeastLimit int64
	// LastDeadline is no earlier than that of any record.
	LastDeadline store.Time
}

// AppendHeader appends a header's member.
func AppendHeader(b []byte, h *Header) []byte {
	version := "#1"
	if h.Flow > 0 {
		version = "#2"
	}
	w := words(b).text(version).int64(h.Token).int64(h.Arrivals).int64(h.Weight).int64(h.LeastLimit).time(h.Reserved).micros(h.Hold)
	w = w.time(h.LastDeadline).int(h.Records).int(h.Held).int(h.Waiting).int(h.Woken).int(h.Parked).int(h.Passed)
	if h.Flow > 0 {
		w = w.int(h.Elsewhere).int(h.Flow)
	}
	return append(w, h.Previous...)
}

// DecodeHeader undoes [AppendHeader].
func DecodeHeader(member string) (h Header, ok bool) {
	f := fields{rest: member}
	version := f.text()
	h.Token, h.Arrivals, h.Weight, h.LeastLimit, h.Reserved, h.Hold = f.int64(), f.int64(), f.int64(), f.int64(), f.time(), f.micros()
	h.LastDeadline, h.Records, h.Held, h.Waiting, h.Woken, h.Parked, h.Passed = f.time(), f.int(), f.int(), f.int(), f.int(), f.int(), f.int()
	if version == "#2" {
		h.Elsewhere, h.Flow = f.int(), f.int()
	}
	h.Previous = f.rest
	return h, !f.bad && (version == "#1" && hasItems(member, 15) || version == "#2" && hasItems(member, 17))
}

// AppendRecord appends a record's member, without its first letter.
func AppendRecord(b []byte, r *queue.Record) []byte {
	w := words(b).record(r)
	return w[:len(w)-1]
}

// DecodeRecord undoes [AppendRecord].
func DecodeRecord(text string) (_ queue.Record, ok bool) {
	f := fields{rest: text}
	r := f.record()
	return r, !f.bad && (hasItems(text, 18) || hasItems(text, 21)) && !strings.Contains(text, "\n")
}

// Format 1 has a holder's fields, in which parked jobs and tombstones keep other things. Only one of the
// values that share a field is ever set.
func (w words) record(r *queue.Record) words {
	g, p, e := &r.Grant, &r.Parking, &r.Eviction
	secret := cmp.Or(r.Secret, p.Marker)
	if g.Detached && secret == "" {
		secret = "-" // a listing only says that there is one
	}
	w = w.text(r.ID).letter(byte(r.State)).text(r.Place).time(r.Renewed).micros(r.Liveness).time(r.Since)
	w = w.time(g.At + p.WokenAt).int64(g.Token + e.LastToken).micros(r.TTL + p.Grace).int(r.Weight).int(r.Limit)
	w = w.int(g.Extensions + e.Holders).int(g.Reentries + e.Waiters).letter(markOf(r)).text(r.Client).text(secret).text(r.Job)
	w = w.text(cmp.Or(r.About, r.Cursor, e.Next))
	if at := g.Scheduled + p.ClaimEnd; at != 0 || r.Rate.Interval != 0 {
		w = w.rate(r.Rate).time(at)
	}
	return w
}

func markOf(r *queue.Record) byte {
	switch {
	case r.Grant.Leads:
		return 'l'
	case r.Shuffled:
		return 's'
	case r.WokenEarly:
		return 'i'
	case r.AtTurn:
		return 't'
	case r.Missed:
		return 'm'
	default:
		return '-'
	}
}

func (f *fields) record() (r queue.Record) {
	r.ID, r.State, r.Place, r.Renewed, r.Liveness, r.Since = f.text(), store.State(f.letter()), f.text(), f.time(), f.micros(), f.time()
	granted, token, ttl := f.time(), f.int64(), f.micros()
	r.Weight, r.Limit = f.int(), f.int()
	extensions, reentries, mark := f.int(), f.int(), f.letter()
	r.Client = f.text()
	secret := f.text()
	r.Job, r.About = f.text(), f.text()
	var at store.Time
	if f.rest != "" { // format 2
		r.Rate, at = store.Rate{Interval: f.micros(), Burst: f.int()}, f.time()
	}
	r.Shuffled, r.WokenEarly, r.AtTurn, r.Missed = mark == 's', mark == 'i', mark == 't', mark == 'm'
	switch r.State {
	case store.Held:
		r.TTL, r.Secret = ttl, secret
		r.Grant = store.Grant{At: granted, Token: token, Extensions: extensions, Reentries: reentries, Detached: secret != "", Leads: mark == 'l', Scheduled: at}
	case store.Waiting:
		r.TTL = ttl
	case store.Evicted, store.Released:
		r.TTL, r.Cursor, r.About = ttl, r.About, ""
		r.Eviction = store.Eviction{Removed: store.Removed{Holders: extensions, Waiters: reentries}, LastToken: token, Next: r.Cursor}
	default:
		r.Parking = store.Parking{Marker: secret, Grace: ttl, WokenAt: granted, ClaimEnd: at}
	}
	f.bad = f.bad || !isDigits(r.Place)
	return r
}

func isDigits(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r < '0' || r > '9' })
}

// Plain is a lock without contention, which is stored as a string.
type Plain struct {
	Token int64
	// The rest is its holder's, unless ID is empty.
	Granted, Renewed store.Time
	ID               string
	Terms            store.Terms
}

// AppendPlain appends a lock's string.
func AppendPlain(b []byte, p *Plain) []byte {
	w := words(b).text("1").int64(p.Token)
	if p.ID != "" {
		w = w.time(p.Granted).time(p.Renewed).text(p.ID).terms(p.Terms)
	}
	return w[:len(w)-1]
}

// DecodePlain undoes [AppendPlain].
func DecodePlain(text string) (p Plain, ok bool) {
	f := fields{rest: text}
	version := f.text()
	if p.Token = f.int64(); f.rest != "" {
		p.Granted, p.Renewed, p.ID, p.Terms = f.time(), f.time(), f.word(), f.terms()
	}
	return p, version == "1" && !f.bad && (hasItems(text, 12) || hasItems(text, 2))
}

// hasItems tells items that are missing from those that are empty, as the script does.
func hasItems(text string, n int) bool { return strings.Count(text, " ") == n-1 }
