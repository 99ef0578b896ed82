package storetest

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

const (
	name     = "lock"
	liveness = 10 * time.Second
	grace    = 2 * time.Second
	second   = time.Second
)

// script is the vocabulary of the conformance tests, which each use one lock.
type script struct {
	*Rig
	t *testing.T
}

type term func(*store.Terms)

func limit(n int) term         { return func(t *store.Terms) { t.Limit = n } }
func weight(n int) term        { return func(t *store.Terms) { t.Weight = n } }
func priority(n int) term      { return func(t *store.Terms) { t.Priority = n } }
func ttl(d time.Duration) term { return func(t *store.Terms) { t.TTL = d } }
func room(n int) term          { return func(t *store.Terms) { t.Room = n + 1 } }
func shuffle(n uint32) term    { return func(t *store.Terms) { t.Shuffle = n } }
func job(id string) term       { return func(t *store.Terms) { t.Job = id } }
func reader(t *store.Terms)    { t.Limit = 0 }
func try(t *store.Terms)       { t.Try = true }

// expect applies op to the lock, and checks the state that it reports.
func (s script) expect(want store.State, op store.Op) store.Result {
	s.t.Helper()
	result := s.Do(op)
	if result.State != want {
		s.t.Fatalf("%#v: state %c, want %c", op, result.State, want)
	}
	return result
}

func (s script) acquire(id string, want store.State, terms ...term) store.Result {
	s.t.Helper()
	t := store.Terms{Client: Client, About: "about-" + id, Liveness: liveness, Weight: 1, Limit: 1}
	for _, set := range terms {
		set(&t)
	}
	return s.expect(want, store.Acquire{Lock: name, ID: id, Terms: t})
}

func (s script) renew(id string, want store.State) store.Result {
	s.t.Helper()
	return s.expect(want, store.Renew{Lock: name, ID: id})
}

func (s script) release(id string) store.Result {
	s.t.Helper()
	return s.expect(store.Released, store.Release{Lock: name, ID: id})
}

func (s script) check() store.Result {
	s.t.Helper()
	return s.expect(store.Absent, store.Check{Lock: name})
}

// park puts each job in line and parks it, with its own name as the marker.
func (s script) park(jobs ...string) {
	s.t.Helper()
	s.parkWith(limit(1), jobs...)
}

func (s script) parkWith(with term, jobs ...string) {
	s.t.Helper()
	for _, id := range jobs {
		s.acquire(id, store.Waiting, job(id), with)
		s.expect(store.Parked, store.Park{Lock: name, ID: id, Keep: time.Hour, Grace: grace, Job: id})
	}
}

// list returns the ids of the holders or of the line, a few at a time.
func (s script) list(line bool) (ids []string) {
	for after := ""; ; {
		page := s.Do(store.Inspect{Lock: name, Line: line, After: after, Count: 3}).Entries
		if len(page) == 0 {
			return ids
		}
		for _, e := range page {
			ids, after = append(ids, e.ID), e.Place
		}
	}
}

func (s script) same(what string, got []string, want string) {
	s.t.Helper()
	if !slices.Equal(got, strings.Fields(want)) {
		s.t.Fatalf("%s: %v, want [%s]", what, got, want)
	}
}

func (s script) holders(want string) { s.t.Helper(); s.same("holders", s.list(false), want) }

func (s script) line(want string) { s.t.Helper(); s.same("line", s.list(true), want) }

// told checks the notifications since the last check, each written as id:state.
func (s script) told(want string) []Notification {
	s.t.Helper()
	notifications := s.Notifications()
	got := make([]string, len(notifications))
	for i, n := range notifications {
		got[i] = n.ID + ":" + string(n.Status.State)
	}
	s.same("notifications", got, want)
	return notifications
}

func (s script) woke(result store.Result, want string) {
	s.t.Helper()
	got := make([]string, len(result.Wakes))
	for i, wake := range result.Wakes {
		got[i] = wake.Job
	}
	s.same("wakes", got, want)
}

func equal[T comparable](s script, what string, got, want T) {
	s.t.Helper()
	if got != want {
		s.t.Fatalf("%s: %v, want %v", what, got, want)
	}
}
