package report

import (
	"cmp"
	"slices"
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
	// Remarks are about a job that was searched for, and is under no lock.
	Remarks []string `json:"remarks,omitempty"`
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

// hasJob reports whether a job that was searched for is under one of the locks.
func (l *List) hasJob() bool {
	return slices.ContainsFunc(l.Locks, func(lock Lock) bool { return len(lock.Jobs) > 0 })
}

// Lead puts lock first. The totals may or may not have counted it.
func (l *List) Lead(lock Lock) {
	others := slices.DeleteFunc(slices.Clone(l.Locks), func(other Lock) bool { return other.Name == lock.Name })
	l.Locks = append([]Lock{lock}, others...)
	l.Total = max(l.Total, len(l.Locks))
	l.Holding, l.Waiting, l.Parked = max(l.Holding, lock.Holding), max(l.Waiting, lock.Waiting), max(l.Parked, lock.Parked)
	l.Behind, l.Halted = max(l.Behind, lock.Behind()), max(l.Halted, halts(lock))
}

// Add adds what the job systems say of the job that was searched for, where the locks have not said more.
func (l *List) Add(where Location) {
	for _, lock := range where.Locks {
		if !slices.ContainsFunc(l.Locks, func(other Lock) bool { return other.Name == lock.Name && len(other.Jobs) > 0 }) {
			l.Lead(lock)
		}
	}
	switch {
	case l.Total == 0:
		l.Remarks = slices.Concat(where.Stored, where.Unreached)
	case !l.hasJob(): // the search may not be for a job at all
		l.Remarks = where.Stored
	}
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
