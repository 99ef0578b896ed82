package core

import (
	"time"

	"github.com/queuedlock/qlock/internal/parking"
)

// A ParkOption configures a [Parker].
type ParkOption func(*parkSettings)

type parkSettings struct {
	timing   parking.Settings
	slotsSet bool
}

// WithLead wakes a parked job d before its expected turn, so that the lock does
// not idle while the job system delivers it. It should be a little more than a
// delivery takes. The default is 80 ms.
func WithLead(d time.Duration) ParkOption { return func(s *parkSettings) { s.timing.Lead = d } }

// WithGrace keeps a free lock for d for a parked job whose turn has come. After
// that the job is passed over, and keeps its rank. The default is 2 s.
func WithGrace(d time.Duration) ParkOption { return func(s *parkSettings) { s.timing.Grace = d } }

// WithBackstop sets the least delay after which the job system delivers a
// parked job that nothing woke, as after the store lost its data. The delay grows
// with the expected wait, up to an hour. The default is one minute.
func WithBackstop(d time.Duration) ParkOption { return func(s *parkSettings) { s.timing.Backstop = d } }

// WithWaitSlots lets about n jobs whose turn is near wait in their workers,
// over all locks together. Half of the workers is a good number: fewer jobs wait while
// busy locks occupy most of 2n workers. The default is 5, or half of the workers if the
// middleware knows them.
func WithWaitSlots(n int) ParkOption {
	return func(s *parkSettings) { s.timing.Slots, s.slotsSet = n, true }
}

func newParkSettings(opts []ParkOption) (parkSettings, error) {
	s := parkSettings{timing: parking.Settings{Lead: 80 * time.Millisecond, Grace: 2 * time.Second, Backstop: time.Minute, Slots: 5}}
	for _, opt := range opts {
		if opt == nil {
			return s, invalid("a park option is nil")
		}
		opt(&s)
	}
	const least, most = time.Millisecond, 24 * time.Hour
	switch {
	case s.timing.Lead < 0 || s.timing.Lead > most:
		return s, invalid("WithLead(%v): the lead is from 0 to %v", s.timing.Lead, most)
	case s.timing.Grace < least || s.timing.Grace > most:
		return s, invalid("WithGrace(%v): the grace is from %v to %v", s.timing.Grace, least, most)
	case s.timing.Backstop < least || s.timing.Backstop > most:
		return s, invalid("WithBackstop(%v): the back-stop is from %v to %v", s.timing.Backstop, least, most)
	case s.timing.Slots < 0:
		return s, invalid("WithWaitSlots(%d): the number cannot be negative", s.timing.Slots)
	}
	return s, nil
}
