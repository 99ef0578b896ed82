package store

import "time"

// Kind names an operation.
type Kind uint8

// The operations. Each names the fields of [Op] that it reads besides Name.
const (
	// Acquire puts request ID in line with its Terms, in the place of its
	// parked Job if there is one.
	Acquire Kind = iota
	// Renew restarts the liveness timeout of request ID and reports its state.
	Renew
	// Release removes request ID, holding or waiting, and sees to it that the
	// first Ahead of the line are awake. With Unsure it also bars an Acquire of
	// ID that is still on its way.
	Release
	// Amend raises the TTL and Reentries of holder ID to the given totals, sets
	// Lead, and detaches it if there is a Secret. The holder is told unless it
	// is Client.
	Amend
	// Resume makes Client the owner of the detached holder ID, given its Secret.
	Resume
	// Park turns waiter ID into the parked place of Job, kept for Keep and
	// marked with ID. The lock will wait Grace for it. With AtTurn it is not
	// woken early.
	Park
	// Drop removes the place of Job if it still has the marker ID.
	Drop
	// Tend sweeps and grants, and wakes as Release does. See [Result.Called] for After.
	Tend
	// Evict looks at up to [Batch] requests past the place After. With Line it
	// starts at the waiters, and removes those that had joined by JoinedBy (zero:
	// all). Of the holders it removes those with tokens from FirstToken to Token
	// (zero: all). With Line it also deletes a damaged lock. ID names the operation.
	Evict
	// Yield removes waiter ID if the request To still waits ahead of it and has
	// not been passed over. Otherwise it is a Renew.
	Yield
	// Inspect lists Count holders, or waiters if Line is set, past the place
	// After; or the one request ID. It changes nothing.
	Inspect
	// Relay passes Wake to the client that parked the job or, failing that, to
	// the listeners of Namespace. Its state is Released if anyone heard.
	Relay
	// Enlist adds Lock to the index of namespace Name for at least Keep, due
	// within Every.
	Enlist
	// Claim returns up to [Batch] due locks of that index, and makes them due
	// again after Every.
	Claim
	// Delist removes Lock from that index if it is still due at Due.
	Delist
)

// Op is one operation on the lock Name. Ids, Client, About, Job, Secret and
// Namespace are printable ASCII without spaces; Name and Lock are any bytes.
type Op struct {
	Kind Kind
	Name string
	ID   string
	Terms

	Unsure, Lead, AtTurn, Line bool
	Ahead, Reentries, Count    int
	Keep, Grace, Every         time.Duration
	FirstToken, Token          int64
	Due, JoinedBy              Time
	Secret, After, To          string
	Namespace, Lock            string
	Wake                       *Wake
}

// Terms say what a request asks for.
type Terms struct {
	Client   string // where its notices go
	About    string // opaque, returned by Inspect
	Job      string // no two requests of one job hold together
	Liveness time.Duration
	TTL      time.Duration // zero: untimed
	Weight   int
	Limit    int // zero: none
	Priority int
	// Room is one more than the number of waiters allowed, or zero for any.
	// A job is not refused when its own earlier delivery is the first waiter.
	Room int
	// Shuffle, when not zero, is a random number with which the request may
	// swap places with a waiter of its priority that also had one.
	Shuffle uint32
	// Try refuses the request unless it can be granted without passing anyone.
	Try bool
}

// State is where a request stands.
type State byte

// The states. Woken and Passed appear only in an [Entry].
const (
	Absent   State = '-' // unknown to the lock: it lapsed, or the data was lost
	Held     State = 'h'
	Waiting  State = 'w'
	Parked   State = 'p'
	Woken    State = 'k' // parked, and expected back
	Passed   State = 'o' // woken in vain: it keeps its rank but holds nobody up
	Evicted  State = 'x'
	Released State = 'z'
	Busy     State = 'b' // refused because of Try
	Full     State = 'f' // refused because of Room
)

// Status describes one request at the time Now.
type Status struct {
	State State
	Now   Time
	Since Time // when it first joined the line

	// For a holder.
	Token   int64
	Granted Time
	TTL     time.Duration
	// Detached says that it stands without renewals.
	Detached bool

	// For a waiter. Ahead is also set when one is refused or released.
	Ahead   int
	First   bool // only parked jobs are ahead of it
	Invited bool // it is a job that was woken ahead of its turn
	Check   Time // the next time at which something lapses

	// For both.
	Hold   time.Duration // the lock's recent hold time, or zero
	Asleep int           // parked jobs that have not been woken
}

// Result is the outcome of an [Op].
type Result struct {
	Status
	// More says that work is left over, for a Tend.
	More bool
	// Called is how far a roll call of the parked jobs has got. The Tend that
	// goes on with it must have that as its After.
	Called string
	// Deaf says that notices do not reach this client, so a waiter must poll.
	Deaf bool
	// Replayed says that the op was sent twice, and a copy may still arrive. With
	// ErrRefused it says that the op may have been applied all the same.
	Replayed bool
	// Wakes are jobs that the caller must wake or relay.
	Wakes []Wake
	// Entries answer an Inspect. A waiter that is refused or released gets the
	// first holder.
	Entries []Entry
	// Census is set by Inspect and Tend.
	Census Census
	// Removed is what a Tend swept or an Evict evicted. An Evict also sets
	// Token to the bound with which to go on.
	Removed Removed
	// Next is the After with which an Evict goes on, or empty if it is done.
	Next string
	// Locks answer a Claim.
	Locks []string
}

// Census sums up a lock.
type Census struct {
	Holders, Waiting, Parked int
	Reserved                 Time   // until when the lock waits for a parked job
	Token                    int64  // of the latest grant
	Previous                 string // the About of the last leader, if known
}

// Removed counts requests that were taken out of a lock.
type Removed struct {
	Holders, Waiters int
	Damaged          bool // the lock was unreadable, and was deleted whole
}

// Wake asks for a parked job to be delivered again.
type Wake struct {
	Job, Marker, Client string
	Since               Time
	Bulk                bool // it is one of many, and its turn may be far off
}

// Entry is one request as listed.
type Entry struct {
	ID    string
	State State
	// Place sorts the holders, and the line. For a waiter it is three digits of
	// MaxPriority minus its priority, then twelve of arrival order.
	Place                   string
	Client, Job, About      string
	Marker                  string // a parked job's
	Since, Granted, Renewed Time
	Liveness, TTL           time.Duration
	Token                   int64
	Weight, Limit           int
	Extensions, Reentries   int
	Detached, Leads         bool
}

// Deadline is when the request lapses.
func (e *Entry) Deadline() Time {
	alive := e.Renewed.Add(e.Liveness)
	if e.State != Held || e.TTL == 0 {
		return alive
	}
	over := e.Granted.Add(e.TTL + Overtime)
	if e.Detached {
		return over
	}
	return min(alive, over)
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
