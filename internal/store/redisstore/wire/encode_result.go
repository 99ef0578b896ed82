package wire

import (
	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/queue"
)

// AppendResult appends the text that [DecodeResult] reads, for an operation on a lock.
func AppendResult(b []byte, r *store.Result) []byte {
	w := words(b).status(&r.Status)
	if r.More {
		w = w.extra('+')
	}
	for _, wake := range r.Wakes {
		w = w.extra('K').wake(wake)
	}
	for i := range r.Entries {
		w = w.extra('E').record(&queue.Record{Entry: r.Entries[i]})
	}
	if r.Blocker != nil {
		w = w.extra('B').record(&queue.Record{Entry: *r.Blocker})
	}
	for i := range r.Statuses {
		w = w.extra('T').status(&r.Statuses[i])
	}
	if r.Place != "" {
		w = w.extra('P').text(r.Place).flag(r.Missed)
	}
	if r.Excused {
		w = w.extra('X')
	}
	if r.Upcoming.At != 0 {
		w = w.extra('J').time(r.Upcoming.At).text(r.Upcoming.Job)
	}
	w = w.rareExtras(r)
	return w[:len(w)-1]
}

func (w words) rareExtras(r *store.Result) words {
	if c := r.Census; c != (store.Census{}) {
		w = w.extra('C').int(c.Holders).int(c.Waiting).int(c.Parked).time(c.Reserved).int64(c.Token).text(c.Previous)
		w = w.extra('F').time(c.PauseEnd).time(c.NextGrant)
	}
	if len(r.Enrolled) > 0 {
		w = w.extra('G')
		for _, enrolled := range r.Enrolled {
			w = append(w, byte(enrolled))
		}
		w = append(w, ' ')
	}
	if r.Scheduled != 0 {
		w = w.extra('W').time(r.Scheduled)
	}
	if r.Swept != (store.Removed{}) {
		w = w.extra('S').int(r.Swept.Holders).int(r.Swept.Waiters)
	}
	if e := r.Eviction; e != (store.Eviction{}) {
		w = w.extra('N').int(e.Holders).int(e.Waiters).int64(e.LastToken).text(e.Next)
	}
	if r.WakeCursor != "" {
		w = w.extra('R').text(r.WakeCursor)
	}
	if r.Quiet != 0 {
		w = w.extra('Q').time(r.Quiet)
	}
	return w
}

// EncodeNotification returns the message that [DecodeNotification] reads.
func EncodeNotification(n *queue.Notification) string {
	var buf [160]byte
	return words(buf[:0]).text("1").time(n.Status.Now).escaped(n.ID).line().status(&n.Status).end()
}

// extra starts a line of a result.
func (w words) extra(kind byte) words { return w.line().letter(kind) }

func (w words) wake(k store.Wake) words {
	return w.time(k.Since).text(k.Job).text(k.Marker).text(k.Client).flag(k.Bulk)
}

func (w words) status(s *store.Status) words {
	switch w = w.letter(byte(s.State)); s.State {
	case store.Held:
		return w.time(s.Since).micros(s.Hold).int(s.Asleep).int64(s.Token).time(s.Granted).micros(s.TTL).flag(s.Detached)
	case store.Waiting:
		w = w.time(s.Since).micros(s.Hold).int(s.Asleep).int(s.Ahead).flag(s.First).flag(s.WokenEarly).time(s.Check)
		return w.time(s.Turn).flag(s.Paused)
	case store.Released, store.Busy, store.Full:
		return w.int(s.Ahead).time(s.Turn).flag(s.Paused)
	default:
		return w
	}
}
