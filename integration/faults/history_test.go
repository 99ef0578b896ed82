package faults

import (
	"fmt"
	"strings"
	"time"
)

const (
	liveness = time.Second
	// permits is the limit of every semaphore, and readers the weight of a writer.
	permits, readers = 3, 1000
)

// instant is a reading of the machine's clock, which all processes share.
type instant int64

func now() instant { return instant(time.Now().UnixNano()) }

func (i instant) add(d time.Duration) instant { return i + instant(d) }

func (i instant) sub(j instant) time.Duration { return time.Duration(i - j) }

func (i instant) String() string { return time.Unix(0, int64(i)).Format("15:04:05.000000") }

// span is the time between two instants.
type span struct{ from, to instant }

// without returns how much of s lies outside the others, which do not overlap each other.
func (s span) without(others []span) time.Duration {
	length := s.to.sub(s.from)
	for _, other := range others {
		length -= max(min(s.to, other.to).sub(max(s.from, other.from)), 0)
	}
	return length
}

// hold is a worker's account of one grant.
type hold struct {
	Worker int
	Lock   string
	Weight int // of the lock's capacity
	Token  int64

	Called instant
	// Queued is when it knew that it had the place from which it was granted.
	Queued instant `json:",omitempty"`
	// First and Last are when it saw that its lease was alive, or zero if its
	// process was too unsteady for that to prove anything.
	First, Last instant
	// Ended is when it was done with the lease, just before the release.
	Ended instant
	// Expired says that it gave the lease up for want of a renewal.
	Expired bool `json:",omitempty"`
	// Revoked is when it learned that Redis no longer had the lease.
	Revoked instant `json:",omitempty"`
	// Lingered is when it found its request in Redis after a confirmed release.
	Lingered instant `json:",omitempty"`
}

func (h hold) String() string {
	return fmt.Sprintf("worker %d, weight %d, token %d: called %v, held %v to %v, expired %v",
		h.Worker, h.Weight, h.Token, h.Called, h.First, h.Last, h.Expired)
}

// family is the part of a lock's name that says how it is used.
func family(lock string) string {
	name, _, _ := strings.Cut(lock, ":")
	return name
}

func capacity(lock string) int {
	switch family(lock) {
	case "semaphore":
		return permits
	case "readers", family(ratedLock):
		return readers
	default:
		return 1
	}
}

// vitals is what a worker uses.
type vitals struct{ Goroutines, HeapBytes int }

// putBack is a job's return to its queue.
type putBack struct {
	Key string
	At  instant
	// Parked is false if the job could not get in line.
	Parked bool
}

// refusal is an acquire that ended without the lock.
type refusal struct{ Lock, Error string }

// report is one line of a worker's output.
type report struct {
	Hold    *hold       `json:",omitempty"`
	Vitals  *vitals     `json:",omitempty"`
	Refused *refusal    `json:",omitempty"`
	PutBack *putBack    `json:",omitempty"`
	Order   *orderEvent `json:",omitempty"`
	// Violation is one that the worker saw by itself.
	Violation string `json:",omitempty"`
}

// loss is a time in which Redis may have forgotten writes to some locks. It is
// over once every worker can reach only the server that carries on. It excuses a lease
// that ends early, a request that comes back and a place that is lost, but no overlap.
type loss struct {
	from, to instant
	touches  func(lock string) bool
	// mayOverlap is set for a loss after which no design can prevent two holders.
	mayOverlap bool
	// lastToken is set for a forced unlock, which spares the grants after that one.
	lastToken int64
}

// covers reports whether l touched h: the request was made before the loss was
// over, and its holder stopped within one liveness timeout of that. A holder that
// went on for longer must have been confirmed since, and has no excuse.
func (l loss) covers(h hold) bool {
	if l.lastToken != 0 && h.Token > l.lastToken {
		return false
	}
	return h.Called <= l.to && max(h.Ended, h.Revoked, h.Lingered) >= l.from && h.Last <= l.to.add(liveness) && l.touches(h.Lock)
}
