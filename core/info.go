package core

import (
	"time"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/jobs/parking"
	"github.com/queuedlock/qlock/internal/store"
)

// LockInfo sums up one lock at one moment. Its counts include requests whose
// clients have died, until something sweeps them.
type LockInfo struct {
	Name string
	// Locked says that the lock has a holder whose time has not run out.
	Locked bool
	// Holders, Waiting and Parked count the requests that hold the lock, that
	// wait in a process, and that wait as parked jobs.
	Holders, Waiting, Parked int
	// Holder is one of the holders, or nil.
	Holder *Request
	// Reserved is how much longer the lock is kept for a parked job that was
	// woken and has not come back yet.
	Reserved time.Duration
	// Paused is how much longer a pause lasts.
	Paused time.Duration
	// Quarantine is how much longer nothing is granted, because Redis may have lost data.
	Quarantine time.Duration
	// NextGrant is how much longer its rate holds back the first in line.
	NextGrant time.Duration
	// LastToken is the fencing token of the latest grant, and Time is the moment,
	// by the clock of the store. In a [Selection] they pick the requests counted here.
	LastToken int64
	Time      time.Time
}

// Queued reports whether anyone waits for the lock, parked jobs included.
func (l LockInfo) Queued() bool { return l.Waiting+l.Parked > 0 }

// State says where a [Request] stands.
type State string

// The states of a request.
const (
	// StateHeld: it holds the lock.
	StateHeld State = "held"
	// StateWaiting: it waits in a process.
	StateWaiting State = "waiting"
	// StateParked: it is a job that sleeps in its own queue.
	StateParked State = "parked"
	// StateWoken: it is a parked job that has been called back.
	StateWoken State = "woken"
	// StatePassedOver: it is a woken job that did not come back in time. It
	// keeps its rank, but holds nobody up.
	StatePassedOver State = "passed over"
	// StateStandingBy: it is a job that waits for another of its locks, or that was running a
	// moment ago and may be about to ask. It keeps its rank, but holds nobody up.
	StateStandingBy State = "standing by"
)

var states = map[store.State]State{
	store.Held: StateHeld, store.Waiting: StateWaiting, store.Parked: StateParked,
	store.Woken: StateWoken, store.Passed: StatePassedOver, store.Elsewhere: StateStandingBy,
}

// Request describes a holder or a waiter.
type Request struct {
	// ID is the id that logs and events show. A parked job has none.
	ID    string
	State State
	// Client made the request, with Metadata, and for Job if that is not zero.
	Client   Identity
	Metadata map[string]string
	Job      jobdriver.Job
	// Weight and Limit are what it asked for. A reader's Limit is 0.
	Weight, Limit int
	// Interval is the time between grants under its rate, or 0 without one.
	Interval time.Duration
	// Burst is that of its rate.
	Burst int
	// WaitsFor names another of its job's locks, if the job waits for that one. If it is
	// parked here all the same, it has missed a turn before, and holds the line up.
	WaitsFor string
	// Since is when a holder was granted, or a waiter joined the line, by the
	// clock of the store.
	Since time.Time
	// Zombie says that its client has stopped renewing it.
	Zombie bool

	// Position counts from 1. It and Priority are set for a waiter.
	Position, Priority int

	// Token is a holder's fencing token.
	Token int64
	// TTL is a timed holder's whole time, extensions included, and TimeLeft is
	// the rest of it. Both are 0 for a holder without a TTL.
	TTL, TimeLeft time.Duration
	// Reentries and Extensions count what a holder has done since its grant.
	Reentries, Extensions int
	// Detached says that the holder stands without a process.
	Detached bool
	// Revoked says that the holder was evicted. It keeps the lock until its client has
	// cancelled its work, or its lease has expired.
	Revoked bool
}

func newRequest(e *store.Entry, now store.Time) Request {
	r := Request{State: states[e.State], Weight: e.Weight, Limit: e.Limit, Since: e.Since.Wall(), Priority: e.Priority()}
	r.Client, r.Metadata = decodeAbout(e.About)
	r.Job, r.Zombie = parking.ParseKey(e.Job), e.IsZombie(now)
	r.Interval, r.Burst = e.Rate.Interval, e.Rate.Burst
	if e.Job != "" {
		_, r.WaitsFor = parking.OtherLocks(e.About)
	}
	if e.State == store.Held || e.State == store.Waiting {
		r.ID, r.Revoked = store.CutRevoked(e.ID)
	}
	if grant := e.Grant; e.State == store.Held {
		r.Since, r.Token, r.TTL = grant.At.Wall(), grant.Token, e.TTL
		r.Reentries, r.Extensions, r.Detached = grant.Reentries, grant.Extensions, grant.Detached
		if e.TTL > 0 {
			r.TimeLeft = max(grant.At.Add(e.TTL).Sub(now), 0)
		}
	}
	return r
}

// ClientInfo sums up what one client holds and waits for.
type ClientInfo struct {
	Client Identity
	// Holding and Waiting count its requests. Parked jobs and detached leases
	// belong to no client.
	Holding, Waiting int
	// Zombie says that it has stopped renewing all of them.
	Zombie bool
}
