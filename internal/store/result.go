package store

import "time"

// State is where a request stands.
type State byte

// The states. Woken, Passed and Elsewhere appear only in an [Entry].
const (
	Absent    State = '-' // unknown to the lock: it expired, or the data was lost
	Held      State = 'h'
	Waiting   State = 'w'
	Parked    State = 'p' // a job that sleeps in its own queue
	Woken     State = 'k' // parked, and expected back
	Passed    State = 'o' // woken in vain: it keeps its rank but holds nobody up
	Elsewhere State = 'e' // a job that waits for another lock: likewise, but it is not woken
	Evicted   State = 'x'
	Released  State = 'z'
	Busy      State = 'b' // refused because of Try
	Full      State = 'f' // refused because of Room
)

// Status describes one request at the time Now.
type Status struct {
	State State
	Now   Time // it may be zero for a holder that was released
	Since Time // when it first joined the line

	// For a holder.
	Token    int64
	Granted  Time
	TTL      time.Duration
	Detached bool // it stands without renewals

	// For a waiter. The first three are also set when one is refused or released.
	Ahead      int
	Turn       Time // before which its rate, a pause or a quarantine bars its grant, or zero
	Paused     bool
	First      bool // only parked jobs are ahead of it
	WokenEarly bool // it is a job that was woken ahead of its turn
	Check      Time // the next time at which something in the lock expires

	// QuarantineEnd is zero, or until when the backend grants nothing because it may have
	// lost data. It comes with any reply, but not with a notification.
	QuarantineEnd Time

	// For both.
	Hold   time.Duration // the lock's recent hold time, or zero
	Asleep int           // parked jobs that have not been woken
}

// UntilTurn is how far off a waiter's Turn is, or zero.
func (s Status) UntilTurn() time.Duration { return max(s.Turn.Sub(s.Now), 0) }

// Result is the outcome of an [Op].
type Result struct {
	// Status is that of the operation's request, or Absent if it has none.
	Status
	// Blocker is the first holder, for a waiter that is refused or released.
	Blocker *Entry

	// Wakes are jobs that the caller must wake or relay.
	Wakes []Wake
	// Upcoming is the next job to wake, if it only waits for its time. Nothing happens
	// in the store at that time, so the caller should send a Check.
	Upcoming Upcoming
	// More says that work is left over, for which the caller must send a Check
	// with WakeCursor.
	More       bool
	WakeCursor string

	// MustPoll says that notifications do not reach this client.
	MustPoll bool
	// Replayed says that the op was sent twice, and a copy may still arrive. With
	// ErrRefused it says that the op may have been applied all the same.
	Replayed bool

	// Place is for the Acquire of a job: where it stands, or stood before its grant.
	Place string
	// Missed is for the same: the job has had to pass up a turn, for want of another lock.
	Missed bool
	// Excused is for the same, in a lock that has [IdleID]: only jobs that lack workers are in its way.
	Excused   bool
	Scheduled Time       // for an Amend with Reschedule: when the holder may start
	Statuses  []Status   // for RenewWaiters
	Enrolled  []Enrolled // for Enroll: one for each job
	// Quiet is for Check. If the lock is held and no job is expected back, it is the next
	// time at which something in it can expire.
	Quiet Time
	// Crowded is for TakeDue: the index has more than [IndexCrowd] locks.
	Crowded bool

	Entries  []Entry  // for Inspect, LookUp and Drop
	Census   Census   // for Inspect, LookUp and Check
	Swept    Removed  // for Check
	Eviction Eviction // for Evict
	Heard    bool     // for Relay: someone was listening
	Due      []string // for TakeDue

	Summaries []Summary // for PutSummaries and ListSummaries
	Cursor    string    // for ListSummaries: where its page ends
}

// Census sums up a lock.
type Census struct {
	Holders, Waiting, Parked int
	Reserved                 Time   // until when the lock waits for a parked job
	Token                    int64  // of the latest grant
	Previous                 string // the About of the last leader, if known
	// These are times to come, or zero: when a pause ends, and when its rate lets the
	// head of the line be granted.
	PauseEnd, NextGrant Time
}

// Upcoming is a sleeping job, and the time at which it can be granted.
type Upcoming struct {
	Job string
	At  Time
}

// Removed counts requests that were taken out of a lock.
type Removed struct {
	Holders, Waiters int
	Damaged          bool // the lock was unreadable, and was deleted whole
}

// Eviction is what one [Evict] did.
type Eviction struct {
	Removed
	// LastToken and Next are the LastToken and After with which to go on. Next is
	// empty when no request is left to look at.
	LastToken int64
	Next      string
}

// Wake asks for a parked job to be delivered again.
type Wake struct {
	Job, Marker, Client string
	Since               Time
	Bulk                bool // it is one of many, and its turn may be far off
}

// Enrolled is the outcome of an [Enrollment].
type Enrolled byte

// The values are those of the script's reply.
const (
	// NoRoom says that the line is full.
	NoRoom Enrolled = '0'
	// Placed says that the job has the place.
	Placed Enrolled = '1'
	// PlacedBefore says that the job has another place, which stays.
	PlacedBefore Enrolled = '2'
)
