package core

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/queuedlock/qlock/core/jobdriver"
)

// EventKind says what an [Event] reports.
type EventKind int

// The kinds of event. A request ends in one of Acquired, GaveUp, Parked and
// Skipped. A hold ends in one of Released, Expired, Lost and Detached.
const (
	// EventQueued: the request began to wait in this process.
	EventQueued EventKind = iota + 1
	// EventAcquired: the request was granted after Waited.
	EventAcquired
	// EventReentered: the context already held the lock, and passed through.
	EventReentered
	// EventExtended: a timed lease was extended.
	EventExtended
	// EventReleased: the lock was released after Held.
	EventReleased
	// EventExpired: the lease reached its TTL.
	EventExpired
	// EventLost: the lease was lost, as Err says.
	EventLost
	// EventDetached: the lease was left to stand without this process.
	EventDetached
	// EventGaveUp: the request ended without the lock, as Err says.
	EventGaveUp
	// EventParked: the job went back to its queue, and kept its place in line.
	EventParked
	// EventWoken: this client woke a parked job.
	EventWoken
	// EventSkipped: the job ended unrun, by its [Policy].
	EventSkipped
	// EventForced: this client evicted requests from the lock.
	EventForced
	// EventUnlocked: the work ran without the lock, by [FailOpen].
	EventUnlocked
	// EventBreaker: the circuit breaker of Node changed its state.
	EventBreaker
	// EventWakeFailed: this client could not wake a parked job, as Err says. It
	// goes on trying, and the job returns after its fallback delay at the latest.
	EventWakeFailed
	// EventDeferred: an ordered job went back to its queue, to wait for earlier jobs.
	EventDeferred
	// EventAcknowledged: an ordered job was delivered after its success, and did not
	// run again.
	EventAcknowledged
	// EventHalted: Job has failed for good, and holds up the later jobs of Name.
	EventHalted
	// EventResumed: the halt at Job has ended, because it succeeded or was deleted.
	EventResumed
	// EventPaused: this client paused the lock for Pause or, if that is 0, lifted a pause.
	EventPaused
	// EventRescued: the worker of the ordered Job is gone, so this client has failed the
	// attempt, and the job is retried if it has another.
	EventRescued
)

var eventNames = [...]string{
	EventQueued: "queued", EventAcquired: "acquired", EventReentered: "reentered", EventExtended: "extended",
	EventReleased: "released", EventExpired: "expired", EventLost: "lost", EventDetached: "detached",
	EventGaveUp: "gave_up", EventParked: "parked", EventWoken: "woken", EventSkipped: "skipped",
	EventForced: "forced", EventUnlocked: "unlocked", EventBreaker: "breaker", EventWakeFailed: "wake_failed",
	EventDeferred: "deferred", EventAcknowledged: "acknowledged", EventHalted: "halted", EventResumed: "resumed",
	EventPaused: "paused", EventRescued: "rescued",
}

// String returns the kind's name in lower case, such as "gave_up".
func (k EventKind) String() string {
	if k < EventQueued || int(k) >= len(eventNames) {
		return "EventKind(" + strconv.Itoa(int(k)) + ")"
	}
	return eventNames[k]
}

// WaitReason says why a request was not granted at once.
type WaitReason string

// The reasons for a wait. If several apply, the first of these is given.
const (
	// ReasonPause: the lock is paused.
	ReasonPause WaitReason = "pause"
	// ReasonQuarantine: Redis may have lost data, and grants nothing for now.
	ReasonQuarantine WaitReason = "quarantine"
	// ReasonRate: its rate does not allow the grant yet.
	ReasonRate WaitReason = "rate"
	// ReasonOtherLock: the lock is busy, and is one that the call has by [WithAlso].
	ReasonOtherLock WaitReason = "other_lock"
	// ReasonBusy: others hold the lock, or came first.
	ReasonBusy WaitReason = "busy"
)

// Event is one step in the life of a request, or a change in a breaker. Fields
// that do not apply to its kind are zero.
type Event struct {
	Kind EventKind
	// Name is the lock's name.
	Name string
	// RequestID is the [Request.ID] that listings show.
	RequestID string
	// Metadata comes from [WithMetadata]. It must not be changed.
	Metadata map[string]string
	// Job is the job that made the request, if one did.
	Job jobdriver.Job
	// Token is the holder's fencing token.
	Token int64
	// Waited is the time in line, for a job with its time parked.
	Waited time.Duration
	// Held is the time since the grant.
	Held time.Duration
	// Queued is set on the event that ends a wait which EventQueued began.
	Queued bool
	// Reason is set on EventQueued, and on the event that ends a request which was
	// not granted at once.
	Reason WaitReason
	// Pause is the length of an EventPaused.
	Pause time.Duration
	// Err is why a request gave up or ran unlocked, why a lease ended, or why a
	// wake failed.
	Err error
	// Node and Breaker are a database or a Redis primary, and the new state of its breaker:
	// "open", "half-open" or "closed".
	Node, Breaker string
	// Sampled is false on an event that is reported although [WithSampling]
	// left its request out, and so its earlier events.
	Sampled bool
}

// alarming events are warnings, and are never sampled out.
func (e *Event) alarming() bool {
	switch e.Kind {
	case EventExpired, EventLost, EventForced, EventUnlocked, EventBreaker, EventWakeFailed,
		EventAcknowledged, EventHalted, EventResumed, EventPaused, EventRescued:
		return true
	default:
		return errors.Is(e.Err, ErrUnavailable) || errors.Is(e.Err, ErrRefused) || errors.Is(e.Err, ErrLost)
	}
}

// An Observer hears of events, with the context of the call that made the
// request. It must be safe for concurrent use.
//
// Events that a call causes are delivered on the caller's goroutine, which a
// slow observer therefore delays. The others come on goroutines of their own,
// so renewals never wait for an observer. A panic is logged and goes no further.
type Observer interface {
	Observe(ctx context.Context, event Event)
}

// ObserverFunc lets a function be an [Observer].
type ObserverFunc func(ctx context.Context, event Event)

// Observe calls f.
func (f ObserverFunc) Observe(ctx context.Context, event Event) { f(ctx, event) }
