package zset

import (
	"cmp"
	"time"

	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/queue"
	"github.com/queuedlock/qlock/internal/store/redisstore/wire"
)

// commit writes the lock, with one call.
func (l *lock) commit(now store.Time) {
	h := wire.Header{Header: l.header}
	if h.Records > 0 {
		h.LastDeadline = l.stored.LastDeadline
	}
	for _, e := range l.changed {
		if e.State != 0 {
			h.LastDeadline = max(h.LastDeadline, e.Deadline())
		}
	}
	life := max(h.LastDeadline.Sub(now), 0).Truncate(time.Millisecond) + store.Linger
	switch plain, isPlain := l.plain(); {
	case h.Header == queue.Header{}:
		l.key.Delete()
	case isPlain:
		l.add = wire.AppendPlain(l.add, &plain)
		l.key.SetText(l.add, life)
	default:
		h.LeastLimit = l.leastLimit()
		if l.stage(&h); len(l.add)+len(l.remove) > 0 {
			l.key.Update(l.add, l.remove, life)
		}
	}
}

// plain returns the lock as a string, if that would lose nothing.
func (l *lock) plain() (p wire.Plain, ok bool) {
	p.Token = l.header.Token
	var holder queue.Record
	if l.header.Records == 1 && l.header.Held == 1 && l.header.Arrivals == 1 {
		holder = l.firstHolder()
		p.Granted, p.Renewed, p.ID = holder.Grant.At, holder.Renewed, holder.ID
		p.Terms = store.Terms{
			Client: holder.Client, Job: holder.Job, About: holder.About,
			Liveness: holder.Liveness, TTL: holder.TTL, Weight: holder.Weight, Limit: holder.Limit,
		}
	}
	header, expanded := expand(&p)
	return p, header == l.header && expanded == holder
}

func (l *lock) firstHolder() queue.Record {
	holders := l.List(store.Held, "", 1)
	mustRead(len(holders) == 1)
	return holders[0]
}

func (l *lock) leastLimit() int64 {
	if l.header.Held == 0 {
		return queue.NoLimit
	}
	return cmp.Or(int64(l.firstHolder().Limit), queue.NoLimit)
}

// stage lists the members that come and go.
func (l *lock) stage(h *wire.Header) {
	l.swap(l.storedText, wire.AppendHeader(l.add, h))
	for _, e := range l.changed {
		var now version
		added := l.add
		if e.State != 0 {
			now = version{state: e.State, place: e.Place, deadline: e.Deadline(), sharer: sharerOf(&e.Record)}
			added = wire.AppendRecord(append(added, 'r'), &e.Record)
		}
		l.swap(e.was.member, added)
		if now.deadline != e.was.deadline {
			l.add, l.remove = now.appendDeadline(l.add, e.ID), e.was.appendDeadline(l.remove, e.ID)
		}
		if now.state != e.was.state || now.place != e.was.place {
			l.add, l.remove = now.appendPlace(l.add, e.ID), e.was.appendPlace(l.remove, e.ID)
		}
		// A job's share can pass from one record to another, and its member then stays.
		if now.sharer != "" && now.sharer != e.was.sharer {
			l.add = append(append(append(l.add, 'j'), now.sharer...), 0)
		}
		if e.was.sharer != "" && !l.isSharer(e.was.sharer) {
			l.remove = append(append(append(l.remove, 'j'), e.was.sharer...), 0)
		}
	}
}

func (l *lock) isSharer(job string) bool {
	for _, e := range l.changed {
		if sharerOf(&e.Record) == job {
			return true
		}
	}
	return false
}

// swap replaces the member old with the one that has been appended to l.add, unless they are the same.
// Either may be empty.
func (l *lock) swap(old string, added []byte) {
	member := added[len(l.add):]
	if string(member) == old {
		return
	}
	if len(member) > 0 {
		l.add = append(added, 0) //nolint:gocritic // added is l.add with the member
	}
	if old != "" {
		l.remove = append(append(l.remove, old...), 0)
	}
}

func (v *version) appendDeadline(members []byte, id string) []byte {
	if v.state == 0 {
		return members
	}
	return append(append(store.AppendPadded(append(members, 'd'), int64(v.deadline), deadlineDigits), id...), 0)
}

func (v *version) appendPlace(members []byte, id string) []byte {
	if v.place == "" {
		return members
	}
	return append(append(append(append(append(members, byte(v.state)), v.place...), ' '), id...), 0)
}
