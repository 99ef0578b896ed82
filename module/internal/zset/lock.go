package zset

import (
	"strconv"
	"strings"

	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/queue"
	"github.com/queuedlock/qlock/internal/store/redisstore/wire"
)

// lock implements [queue.Storage] for one operation. Each read takes what is stored, leaves out the
// records that have changed, and adds those as they now are.
type lock struct {
	key  Key
	kind Kind
	// stored is the header as it was read, from the member storedText.
	stored     wire.Header
	storedText string
	header     queue.Header
	wrote      bool
	// soonest is the first stored deadline, or zero.
	soonest store.Time

	byID    map[string]*entry
	changed []*entry
	// The key stays as it is until the commit, and the rules often ask the same again.
	pages  []page
	counts []count

	entries     []*entry // the first len(byID) are in use
	add, remove []byte
}

// entry is what is known of one id.
type entry struct {
	// Record is the present one. Its State is zero if there is none.
	queue.Record
	was     version
	changed bool
}

// version is a record as the sorted set has it. It is zero if that has none.
type version struct {
	member   string
	state    store.State
	place    string
	deadline store.Time
	sharer   string
}

// sharerOf returns the job of a holder that leaves room for others, or "".
func sharerOf(r *queue.Record) string {
	if r.State == store.Held && r.Weight != r.Limit {
		return r.Job
	}
	return ""
}

func (l *lock) open(key Key) {
	if clear(l.byID); l.byID == nil {
		l.byID = map[string]*entry{}
	}
	const keptEntries = 4 * store.Batch
	*l = lock{
		key: key, kind: key.Kind(), byID: l.byID, changed: l.changed[:0], pages: l.pages[:0], counts: l.counts[:0],
		entries: l.entries[:min(len(l.entries), keptEntries)], add: l.add[:0], remove: l.remove[:0],
	}
	switch l.kind {
	case Missing:
	case String:
		plain, ok := wire.DecodePlain(key.Text())
		mustRead(ok)
		header, holder := expand(&plain)
		if l.header = header; holder.ID != "" {
			l.Put(holder)
		}
	case SortedSet:
		l.openSet()
	default:
		panic(ErrUnreadable)
	}
}

func (l *lock) openSet() {
	top := l.key.First("-", "+", 2)
	mustRead(len(top) > 0)
	stored, ok := wire.DecodeHeader(top[0])
	mustRead(ok && len(top) == min(stored.Records+1, 2))
	if l.stored, l.storedText, l.header = stored, top[0], stored.Header; stored.Records > 0 {
		l.soonest, _ = cutDeadline(top[1])
	}
}

// expand returns what a lock's string stands for.
func expand(p *wire.Plain) (queue.Header, queue.Record) {
	if p.ID == "" {
		return queue.Header{Token: p.Token}, queue.Record{}
	}
	t := &p.Terms
	return queue.Header{Token: p.Token, Arrivals: 1, Weight: int64(t.Weight), Records: 1, Held: 1}, queue.Record{Entry: store.Entry{
		ID: p.ID, State: store.Held, Place: queue.HolderPlace(t.Limit, p.Token), Client: t.Client, Job: t.Job, About: t.About,
		Since: p.Granted, Renewed: p.Renewed, Liveness: t.Liveness, TTL: t.TTL, Weight: t.Weight, Limit: t.Limit,
		Grant: store.Grant{At: p.Granted, Token: p.Token},
	}}
}

// deadlineDigits is the width of the time in a member that starts with "d".
const deadlineDigits = 16

func cutDeadline(member string) (_ store.Time, id string) {
	mustRead(len(member) > deadlineDigits && member[0] == 'd')
	at, err := strconv.ParseInt(member[1:1+deadlineDigits], 10, 64)
	mustRead(err == nil)
	return store.Time(at), member[1+deadlineDigits:]
}

func cutPlace(member string) (place, id string) {
	place, id, ok := strings.Cut(member[1:], " ")
	mustRead(ok)
	return place, id
}

// load returns the entry of an id, which it reads the first time.
func (l *lock) load(id string) *entry {
	if e, known := l.byID[id]; known {
		return e
	}
	if len(l.byID) == len(l.entries) {
		l.entries = append(l.entries, new(entry))
	}
	e := l.entries[len(l.byID)]
	*e, l.byID[id] = entry{}, e
	if e.ID = id; l.stored.Records == 0 {
		return e
	}
	for _, member := range l.key.First("[r"+id+" ", "(r"+id+"!", 1) {
		var ok bool
		e.Record, ok = wire.DecodeRecord(member[1:])
		mustRead(ok)
		e.was = version{member, e.State, e.Place, e.Deadline(), sharerOf(&e.Record)}
	}
	return e
}

func (l *lock) change(id string) *entry {
	e := l.load(id)
	if !e.changed {
		e.changed, l.changed = true, append(l.changed, e)
	}
	return e
}

func (l *lock) hasChanged(id string) bool {
	e, known := l.byID[id]
	return known && e.changed
}

func (l *lock) Header() queue.Header { return l.header }

func (l *lock) SetHeader(h queue.Header) { l.header, l.wrote = h, true }

func (l *lock) Get(id string) (queue.Record, bool) {
	if e := l.load(id); e.State != 0 {
		return e.Record, true
	}
	return queue.Record{}, false
}

func (l *lock) Put(r queue.Record) { l.change(r.ID).Record = r }

func (l *lock) Delete(id string) { l.change(id).State = 0 }
