package report

import (
	"cmp"
	"slices"
	"time"
)

// List is the halted names and the locks with the longest lines, and the totals of
// all that were seen.
type List struct {
	Locks   []Lock `json:"locks"`
	Total   int    `json:"total"`
	Holding int    `json:"holding"`
	Waiting int    `json:"waiting"`
	Parked  int    `json:"parked"`
	// Halted counts names, and Behind the ordered jobs that wait for earlier ones.
	Halted int `json:"halted"`
	Behind int `json:"behind"`
	// Quarantine is the longest that was seen. In a cluster each primary has its own.
	Quarantine int64 `json:"quarantine_ms,omitempty"`
}

// NoteQuarantine takes that of lock, which need not be in the list. A list that has no locks
// learns of a quarantine only this way.
func (l *List) NoteQuarantine(lock Lock) { l.Quarantine = max(l.Quarantine, lock.Quarantine) }

// Warning tells of a quarantine, or is empty.
func (l *List) Warning() string {
	if l.Quarantine == 0 {
		return ""
	}
	return explainQuarantine(l.Quarantine)
}

func explainQuarantine(millis int64) string {
	return "Redis may have lost data in a restart, a failover or an eviction, so it grants no lock for " +
		Duration(time.Duration(millis)*time.Millisecond) + " more, until any holder that it forgot has stopped."
}

// count adds lock to the totals n times.
func (l *List) count(lock Lock, n int) {
	l.Total += n
	l.Holding += n * lock.Holding
	l.Waiting += n * lock.Waiting
	l.Parked += n * lock.Parked
	l.Behind += n * lock.Behind()
	l.Halted += n * halts(lock)
}

// Ranking builds a [List] in memory that is bounded by Max.
type Ranking struct {
	// Max is how many locks to keep. Zero keeps all.
	Max int

	list List
	last *Lock // the worst of a full list: no worse one can get in
}

// Add counts lock, and keeps it if it may be among the first.
func (r *Ranking) Add(lock Lock) {
	l := &r.list
	l.count(lock, 1)
	l.NoteQuarantine(lock)
	if r.last != nil && rank(lock, *r.last) > 0 {
		return
	}
	if l.Locks = append(l.Locks, lock); r.Max > 0 && len(l.Locks)/2 >= r.Max {
		r.trim()
	}
}

// List returns what has been added so far: halted names first, and then those with
// the most in line or behind an ordered job.
func (r *Ranking) List() List {
	r.trim()
	list := r.list
	list.Locks = append([]Lock{}, list.Locks...)
	return list
}

func (r *Ranking) trim() {
	l := &r.list
	seen := make(map[string]bool, len(l.Locks))
	l.Locks = slices.DeleteFunc(l.Locks, func(lock Lock) bool {
		repeat := seen[lock.Name] // a scan can give a name twice
		if seen[lock.Name] = true; repeat {
			l.count(lock, -1)
		}
		return repeat
	})
	slices.SortFunc(l.Locks, rank)
	if r.Max > 0 && len(l.Locks) >= r.Max {
		l.Locks = slices.Delete(l.Locks, r.Max, len(l.Locks))
		r.last = new(l.Locks[r.Max-1])
	}
}

func rank(a, b Lock) int {
	return cmp.Or(cmp.Compare(halts(b), halts(a)), cmp.Compare(b.InLine()+b.Behind(), a.InLine()+a.Behind()), cmp.Compare(a.Name, b.Name))
}

func halts(lock Lock) int {
	if lock.IsHalted() {
		return 1
	}
	return 0
}
