package sqlstore

import (
	"strconv"
	"strings"

	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/queue"
)

// A data column is the format's version, and then fields with a space before each. One
// function lists a type's fields for both writing and reading, so the two cannot differ.
const version = "1"

// codec writes fields to out, or else reads them from in.
type codec struct {
	reading bool
	out     []byte
	in      string
	bad     bool
}

func encode[T any](v *T, fields func(*codec, *T)) string {
	c := codec{out: append(make([]byte, 0, 256), version...)}
	fields(&c, v)
	return string(c.out)
}

func decode[T any](data string, fields func(*codec, *T)) (v T, _ error) {
	rest, known := strings.CutPrefix(data, version+" ")
	c := codec{reading: true, in: rest}
	if fields(&c, &v); !known || c.bad {
		return v, store.ErrUnreadable
	}
	return v, nil
}

// texts takes fields without spaces.
func (c *codec) texts(fields ...*string) {
	for _, f := range fields {
		if c.reading {
			*f, c.in, _ = strings.Cut(c.in, " ")
		} else {
			c.out = append(append(c.out, ' '), *f...)
		}
	}
}

func numbers[T ~int | ~int64 | ~byte](c *codec, fields ...*T) {
	for _, f := range fields {
		if !c.reading {
			c.out = strconv.AppendInt(append(c.out, ' '), int64(*f), 10)
			continue
		}
		var text string
		c.texts(&text)
		n, err := strconv.ParseInt(text, 10, 64)
		*f, c.bad = T(n), c.bad || err != nil
	}
}

// flags takes them as the bits of one number.
func (c *codec) flags(fields ...*bool) {
	bits := 0
	for i, f := range fields {
		if *f {
			bits |= 1 << i
		}
	}
	numbers(c, &bits)
	for i, f := range fields {
		*f = bits>>i&1 == 1
	}
}

// header is the row of a lock.
type header struct {
	queue.Header
	// lastDeadline is no earlier than that of any record, or than the last change.
	lastDeadline store.Time
	floors
}

func headerFields(c *codec, h *header) {
	numbers(c, &h.Token, &h.Arrivals, &h.Weight)
	numbers(c, &h.Reserved, &h.lastDeadline)
	numbers(c, &h.Hold)
	numbers(c, &h.Records, &h.Held, &h.Waiting, &h.Parked, &h.Woken, &h.Passed, &h.Elsewhere, &h.Flow)
	c.texts(&h.Previous)
	// A release without floors skips them, and leaves them out when it writes.
	if c.reading && c.in != "" || !c.reading && h.floors != (floors{}) {
		for i := range h.deadlines {
			numbers(c, &h.deadlines[i].from, &h.deadlines[i].to)
		}
		for i := range h.before {
			c.texts(&h.before[i])
		}
	}
}

// request is the row of a record.
type request struct {
	queue.Record
	polls bool // its client finds notifications only in its mailbox
}

func requestFields(c *codec, r *request) {
	grant, parking, eviction := &r.Grant, &r.Parking, &r.Eviction
	c.texts(&r.ID, &r.Place, &r.Client, &r.Job, &r.About, &r.Secret, &parking.Marker, &r.Cursor, &eviction.Next)
	numbers(c, &r.State)
	numbers(c, &r.Since, &r.Renewed, &grant.At, &grant.Scheduled, &parking.WokenAt, &parking.ClaimEnd)
	numbers(c, &r.Liveness, &r.TTL, &r.Rate.Interval, &parking.Grace)
	numbers(c, &r.Weight, &r.Limit, &r.Rate.Burst, &grant.Extensions, &grant.Reentries, &eviction.Holders, &eviction.Waiters)
	numbers(c, &grant.Token, &eviction.LastToken)
	c.flags(&grant.Detached, &grant.Leads, &r.Shuffled, &r.AtTurn, &r.WokenEarly, &r.Missed, &r.polls)
}

// message is for one client: a request's status, a relayed wake, or else an echo.
type message struct {
	id     string
	status store.Status
	lock   string // escaped
	wake   store.Wake
}

func messageFields(c *codec, m *message) {
	s, w := &m.status, &m.wake
	c.texts(&m.id, &m.lock, &w.Job, &w.Marker, &w.Client)
	numbers(c, &s.State)
	numbers(c, &s.Now, &s.Since, &s.Granted, &s.Turn, &s.Check, &w.Since)
	numbers(c, &s.TTL, &s.Hold)
	numbers(c, &s.Token)
	numbers(c, &s.Ahead, &s.Asleep)
	c.flags(&s.Detached, &s.Paused, &s.First, &s.WokenEarly, &w.Bulk)
}
