package redisstore

import (
	"sync/atomic"
	"time"
)

// schedule is when something is next due. Its zero value is due at once.
type schedule struct{ next atomic.Pointer[time.Time] }

func (s *schedule) isDue() bool {
	next := s.next.Load()
	return next == nil || time.Now().After(*next)
}

func (s *schedule) postpone(d time.Duration) { s.next.Store(new(time.Now().Add(d))) }

// claim postpones it if it is due, and reports that to one caller.
func (s *schedule) claim(d time.Duration) bool {
	next, now := s.next.Load(), time.Now()
	return (next == nil || now.After(*next)) && s.next.CompareAndSwap(next, new(now.Add(d)))
}
