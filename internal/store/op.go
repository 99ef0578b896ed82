package store

import "time"

// Op is one operation: a value of one of the types in this file or in summary.go. A lock's name is
// any bytes. Every other text is printable ASCII without spaces.
type Op interface{ isOp() }

// LockOp is an operation on one lock. Each but [Inspect] and [LookUp] first sweeps
// out the requests that have expired, and ends by granting what then fits.
type LockOp interface {
	Op
	lockName() string
}

// LockName returns the name of the lock that op works on.
func LockName(op LockOp) string { return op.lockName() }

// Acquire puts request ID in line, in the place of its parked job if there is one.
type Acquire struct {
	Lock, ID string
	Terms
	// Contended says that the client has others waiting for the lock. Such a request
	// may be sent after those for other locks.
	Contended bool
}

// Terms say what a request asks for.
type Terms struct {
	Client   string // where its notifications go
	About    string // returned in listings, and opaque but for [GroupOf]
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
	Try  bool
	Rate Rate
}

// Rate spaces the grants of a lock Interval apart, but lets Burst of them come together
// after an idle time. The zero Rate neither waits for the lock's schedule nor adds to it.
type Rate struct {
	Interval time.Duration // whole microseconds
	Burst    int
}

// Renew restarts the liveness timeout of request ID, and reports its state.
type Renew struct{ Lock, ID string }

// RenewWaiters is a [Renew] for each of up to [MaxRenewals] requests, which were
// waiting when it was sent.
type RenewWaiters struct {
	Lock string
	IDs  []string
}

// Release removes request ID, holding or waiting.
type Release struct {
	Lock, ID string
	// WakeAhead is how many of the line should then be awake, behind those that could start at once.
	WakeAhead int
	// MayBeInFlight leaves a tombstone, which bars an Acquire of ID that is
	// still on its way.
	MayBeInFlight bool
	// Withdrawal says that the request never held the lock, as far as its client
	// knows. It may be sent after the releases of holders.
	Withdrawal bool
	// Unused says that the holder's work never started. Its time under a rate is given
	// back, and its hold is left out of the lock's average.
	Unused bool
}

// Amend changes holder ID. Its numbers are totals since the grant, which a replay
// cannot add twice, and they only ever raise the holder's.
type Amend struct {
	Lock, ID  string
	Client    string // the sender; the holder is notified if it is another's
	TTL       time.Duration
	Reentries int
	Lead      bool   // marks it as an election's leader
	Secret    string // detaches it, unless empty
	// Reschedule gives up the holder's time under its rate, and takes the next one that
	// is at least After away. A replay takes another, which only wastes one.
	Reschedule bool
	After      time.Duration
}

// Resume makes Client the owner of the detached holder ID, given its Secret.
type Resume struct{ Lock, ID, Client, Secret string }

// Park turns waiter ID into the parked place of Job, with ID as its marker. If
// the request waits no longer, it is a Renew.
type Park struct {
	Lock, ID, Job string
	// Keep is how long the place lasts, and Grace how long a free lock waits for it.
	Keep, Grace time.Duration
	// AtTurn keeps the job from being woken ahead of its turn.
	AtTurn bool
}

// StandBy gives Job a place under Marker, without its having waited in this lock. If the
// job had a place, or is the holder ID, it keeps that rank. A holder is not released.
type StandBy struct {
	Lock, ID string
	Terms
	// Place is the [Result.Place] of the holder, or empty for the back of the line.
	Place, Marker string
	Keep, Grace   time.Duration // as in Park
	// Elsewhere makes a place that holds nobody up and is not woken. Otherwise it is a
	// parked one, whose turn does not come before Claim has passed.
	Elsewhere bool
	Claim     time.Duration
	// Missed passes on the [Result.Missed] of another of the job's locks.
	Missed bool
}

// Enroll gives places, in order, to up to [Batch] jobs that have not asked for the lock.
type Enroll struct {
	Lock  string
	Grace time.Duration
	Jobs  []Enrollment
}

// Enrollment is one job of an [Enroll]. It gets no place if the line is full.
type Enrollment struct {
	Terms
	Marker string
	// It replaces a place of its job, and keeps that rank, if the place has the marker Replaces
	// or was made before ReplacesBefore. Any other place stays.
	Replaces       string
	ReplacesBefore Time
	Keep           time.Duration
	// These are as in Park and StandBy.
	AtTurn, Elsewhere bool
}

// Pause stops grants for a time, in place of any earlier pause. Zero lifts it.
type Pause struct {
	Lock string
	For  time.Duration
	// AtLeast keeps an earlier pause that ends later.
	AtLeast bool
}

// Drop removes the place of Job, if it still has Marker or that is empty, and lists it.
type Drop struct{ Lock, Job, Marker string }

// Yield removes waiter ID if the request To still waits ahead of it and has not
// been passed over. Otherwise it is a Renew.
type Yield struct{ Lock, ID, To string }

// Check does only what every operation does, for a lock that nobody else is using.
type Check struct {
	Lock      string
	WakeAhead int // as in Release
	// Lead lets it wake jobs ahead that a rate or a pause holds back for so much longer.
	Lead time.Duration
	// WakeCursor is the [Result.WakeCursor] with which to go on.
	WakeCursor string
}

// Evict looks at up to [Batch] requests past the place After, and removes those
// that it selects. A holder that is not detached keeps its share under its [RevokedID], until
// it is released or expires.
type Evict struct {
	Lock string
	// ID names the operation, so that a replay finds its outcome.
	ID string
	// FirstToken and LastToken select holders. A LastToken of zero is the latest.
	FirstToken, LastToken int64
	// Waiters has it start at the waiters, and select those that had joined by
	// JoinedBy, or all if that is zero. It also resets the schedule, and has a damaged lock deleted.
	Waiters  bool
	JoinedBy Time
	After    string
}

// Inspect lists Count holders, or waiters if Line is set, past the place After.
type Inspect struct {
	Lock, After string
	Line        bool
	Count       int
}

// LookUp lists the one request ID.
type LookUp struct{ Lock, ID string }

// Relay passes Wake to the client that parked the job or, failing that, to the
// listeners of Namespace.
type Relay struct {
	Lock, Namespace string
	Wake            Wake
}

// Echo sends Client an empty notification, to test the way that they take.
type Echo struct{ Client string }

// Each namespace has an index of its locks with parked jobs, which says when each
// is next due to be checked. The next three operations work on it.

// Enlist adds Lock to the index for at least Keep, due within Every.
type Enlist struct {
	Namespace, Lock string
	Every, Keep     time.Duration
	// Standing says that nobody delists it. A store may then leave it as it is, if it is due in time and
	// has half of Keep left.
	Standing bool
}

// TakeDue returns up to [Batch] due locks, and makes them due again after Every.
type TakeDue struct {
	Namespace string
	Every     time.Duration
}

// Delist removes Lock from the index if it is still due at Due. An Enlist moves
// that time, so a lock with a newly parked job stays.
type Delist struct {
	Namespace, Lock string
	Due             Time
	// Until, if it is not zero, keeps the lock in the index, and due only then.
	Until Time
}

func (o Acquire) lockName() string      { return o.Lock }
func (o Renew) lockName() string        { return o.Lock }
func (o RenewWaiters) lockName() string { return o.Lock }
func (o Release) lockName() string      { return o.Lock }
func (o Amend) lockName() string        { return o.Lock }
func (o Resume) lockName() string       { return o.Lock }
func (o Park) lockName() string         { return o.Lock }
func (o StandBy) lockName() string      { return o.Lock }
func (o Enroll) lockName() string       { return o.Lock }
func (o Pause) lockName() string        { return o.Lock }
func (o Drop) lockName() string         { return o.Lock }
func (o Yield) lockName() string        { return o.Lock }
func (o Check) lockName() string        { return o.Lock }
func (o Evict) lockName() string        { return o.Lock }
func (o Inspect) lockName() string      { return o.Lock }
func (o LookUp) lockName() string       { return o.Lock }

func (Acquire) isOp()      {}
func (Renew) isOp()        {}
func (RenewWaiters) isOp() {}
func (Release) isOp()      {}
func (Amend) isOp()        {}
func (Resume) isOp()       {}
func (Park) isOp()         {}
func (StandBy) isOp()      {}
func (Enroll) isOp()       {}
func (Pause) isOp()        {}
func (Drop) isOp()         {}
func (Yield) isOp()        {}
func (Check) isOp()        {}
func (Evict) isOp()        {}
func (Inspect) isOp()      {}
func (LookUp) isOp()       {}
func (Relay) isOp()        {}
func (Echo) isOp()         {}
func (Enlist) isOp()       {}
func (TakeDue) isOp()      {}
func (Delist) isOp()       {}
