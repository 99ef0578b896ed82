package wire

import (
	"fmt"
	"strings"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// DecodeResult reads the reply to op. The commonest, for a free lock that was
// granted at once, is one letter, since the rest is known here.
func DecodeResult(op store.Op, now store.Time, text string) (store.Result, error) {
	if text != "g" {
		return decodeLines(now, text)
	}
	acquire, _ := op.(store.Acquire)
	var place string
	if acquire.Job != "" {
		place = store.PlaceOf(acquire.Terms, 1)
	}
	return store.Result{Place: place, Status: store.Status{
		State: store.Held, Now: now, Since: now, Granted: now, Token: int64(now), TTL: acquire.TTL.Truncate(time.Microsecond),
	}}, nil
}

// decodeLines reads a result: a line with the request's
// status, then lines that each start with a letter for what they carry.
func decodeLines(now store.Time, text string) (store.Result, error) {
	line, rest, more := strings.Cut(text, "\n")
	f := fields{rest: line}
	result := store.Result{Status: f.status()}
	result.Now = now
	for more {
		f.rest, rest, more = strings.Cut(rest, "\n")
		f.extra(&result)
	}
	if f.bad {
		return store.Result{}, fmt.Errorf("%w: malformed reply %.80q", store.ErrRefused, text)
	}
	return result, nil
}

// DecodeNotification reads a message from a channel: a line with the format version,
// the time and a subject, then a result. The subject is a request's id or, for
// a relayed wake, a lock's name.
func DecodeNotification(message string) (subject string, result store.Result, err error) {
	head, body, _ := strings.Cut(message, "\n")
	f := fields{rest: head}
	version, now, subject := f.text(), f.time(), f.escaped()
	if version != "1" || f.bad {
		return "", result, store.ErrUnreadable
	}
	result, err = decodeLines(now, body)
	return subject, result, err
}

func (f *fields) status() (s store.Status) {
	switch s.State = store.State(f.letter()); s.State {
	case store.Held:
		s.Since, s.Hold, s.Asleep = f.time(), f.micros(), f.int()
		s.Token, s.Granted, s.TTL = f.int64(), f.time(), f.micros()
		s.Detached = f.flag()
	case store.Waiting:
		s.Since, s.Hold, s.Asleep = f.time(), f.micros(), f.int()
		s.Ahead, s.First, s.WokenEarly, s.Check = f.int(), f.int() == 1, f.int() == 1, f.time()
		s.Turn, s.Paused = f.turn()
	case store.Released, store.Busy, store.Full:
		if f.rest != "" {
			s.Ahead = f.int()
			s.Turn, s.Paused = f.turn()
		}
	case store.Absent, store.Parked, store.Evicted:
	default:
		f.bad = true
	}
	return s
}

// turn reads the end of a waiter's status, which is left out unless it waits for a time.
func (f *fields) turn() (_ store.Time, paused bool) {
	if f.rest == "" {
		return 0, false
	}
	return f.time(), f.flag()
}

func (f *fields) extra(r *store.Result) {
	switch f.letter() {
	case '+':
		r.More = true
	case 'K':
		r.Wakes = append(r.Wakes, store.Wake{Since: f.time(), Job: f.text(), Marker: f.text(), Client: f.text(), Bulk: f.flag()})
	case 'E':
		r.Entries = append(r.Entries, f.record().Entry)
	case 'C':
		r.Census = store.Census{Holders: f.int(), Waiting: f.int(), Parked: f.int(), Reserved: f.time(), Token: f.int64(), Previous: f.text()}
	case 'F':
		r.Census.PauseEnd, r.Census.NextGrant = f.time(), f.time()
	case 'G':
		for _, digit := range []byte(f.text()) {
			r.Enrolled = append(r.Enrolled, store.Enrolled(digit))
		}
	case 'P':
		r.Place, r.Missed = f.text(), f.flag()
	case 'X':
		r.Excused = true
	case 'J':
		r.Upcoming = store.Upcoming{At: f.time(), Job: f.text()}
	case 'W':
		r.Scheduled = f.time()
	case 'B':
		r.Blocker = new(f.record().Entry)
	case 'S':
		r.Swept = store.Removed{Holders: f.int(), Waiters: f.int()}
	case 'N':
		e := &r.Eviction
		e.Holders, e.Waiters, e.LastToken, e.Next = f.int(), f.int(), f.int64(), f.text()
	case 'D':
		r.Eviction.Damaged = true
	case 'R':
		r.WakeCursor = f.text()
	case 'H':
		r.Heard = true
	case 'L':
		r.Due = append(r.Due, f.escaped())
	case 'T':
		status := f.status()
		status.Now = r.Now
		r.Statuses = append(r.Statuses, status)
	case 'Q':
		r.Quiet = f.time()
	case 'Z':
		r.Crowded = true
	case 'V':
		r.Cursor = f.rest
	case 'U':
		r.Summaries = append(r.Summaries, store.Summary{Lock: f.escaped(), Namespace: f.escaped(), At: f.time(), Text: f.text()})
	default:
		f.bad = true
	}
}
