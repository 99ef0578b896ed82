// Package differential applies random operations to a store and to memstore, which must
// answer and notify alike and keep the limits. Every kind of request meets on one name, with
// cancellations, replays, crashes and evictions.
package differential

import (
	"math"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/memstore"
	"github.com/queuedlock/qlock/internal/store/storetest"
)

// Mix says which requests a run has.
type Mix int

// The mixes.
const (
	// Any has every kind of request, but no flow control.
	Any Mix = iota
	// Plain has mostly plain mutexes.
	Plain
	// Flow adds rates, pauses and the places of jobs with several locks.
	Flow
)

// Hooks are what a store's own test adds. Each is optional.
type Hooks struct {
	// Quarantines says that the store honours its clock's.
	Quarantines bool
	// Try may apply an operation in a way of its own, and reports whether it did.
	Try func(*rapid.T, store.LockOp) (_ store.Result, applied bool)
	// After is called after each operation on a lock.
	After func(t *rapid.T, lock string)
}

func (h Hooks) try(t *rapid.T, op store.Op) (store.Result, bool) {
	if h.Try == nil {
		return store.Result{}, false
	}
	return h.Try(t, op.(store.LockOp))
}

// Run checks the store of tested.
func Run(t *testing.T, tested *storetest.Rig, mix Mix, hooks Hooks) {
	memory := storetest.NewRig(t, func(_ testing.TB, clock store.Clock, l store.Listener) store.Store {
		return memstore.New(clock).Open(storetest.Client, l)
	})
	runs := 0
	rapid.Check(t, func(t *rapid.T) {
		runs++
		m := &model{
			t: t, plain: mix == Plain, flow: mix == Flow, places: map[string]string{}, tested: tested, memory: memory, name: "lock" + strconv.Itoa(runs), hooks: hooks,
		}
		if !m.plain && pick(m, "burst", false, false, true) {
			m.burst()
		}
		m.apply(m.acquire())
		for range rapid.IntRange(1, 120).Draw(t, "steps") {
			m.step()
		}
	})
}

type model struct {
	t              *rapid.T
	tested, memory *storetest.Rig
	name           string
	plain, flow    bool
	places         map[string]string // by request, until it is used
	hooks          Hooks
	wakeCursor     string // the latest
	acquires       []store.Acquire
	history        []store.Op
}

func pick[T any](m *model, label string, from ...T) T {
	return rapid.SampledFrom(from).Draw(m.t, label)
}

func (m *model) acquire() store.Acquire {
	id := "r" + strconv.Itoa(len(m.acquires))
	op := store.Acquire{Lock: m.name, ID: id, Terms: store.Terms{
		Client: storetest.Client, About: "about-" + id, Job: pick(m, "job", "", "j1", "j2", "j3", "j4", "j5"),
		Liveness: pick(m, "liveness", 10*time.Second, 4*time.Second), TTL: pick(m, "ttl", 0, 0, time.Second, time.Minute),
		Limit: pick(m, "limit", 1, 1, 0, 2, 3), Weight: 1, Priority: pick(m, "priority", 0, 0, 0, 100, -100),
		Room: pick(m, "room", 0, 0, 0, 1, 4), Try: pick(m, "try", false, false, false, false, true),
		Shuffle: pick[uint32](m, "shuffle", 0, 0, 1, 2, 7, math.MaxInt32),
	}}
	if m.plain && rapid.IntRange(0, 15).Draw(m.t, "plain") != 7 {
		op.Limit, op.Shuffle = 1, 0
	}
	if group := pick(m, "group", "", "", "", "a", "a", "b", "c"); group != "" && op.Shuffle == 0 && (m.flow || !m.plain || group == "b") {
		op.About = store.WithGroup(op.About, group)
	}
	if m.flow {
		op.Rate = pick(m, "rate", store.Rate{}, store.Rate{Interval: time.Second, Burst: 1}, store.Rate{Interval: time.Second, Burst: 3}, store.Rate{Interval: 20 * time.Millisecond, Burst: 1})
	}
	if op.Limit > 1 {
		op.Weight = rapid.IntRange(1, op.Limit).Draw(m.t, "weight")
	}
	m.acquires = append(m.acquires, op)
	return op
}

// target prefers a request that is still in the lock.
func (m *model) target() store.Acquire {
	live := m.memory.Do(store.Inspect{Lock: m.name, Line: pick(m, "line", false, true), Count: 9}).Entries
	if len(live) > 0 && pick(m, "live", true, true, true, false) {
		about, _, _ := strings.Cut(pick(m, "entry", live...).About, "&")
		n, _ := strconv.Atoi(about[len("about-r"):])
		return m.acquires[n]
	}
	return pick(m, "request", m.acquires...)
}

func (m *model) step() {
	flag := func(label string) bool { return pick(m, label, false, false, true) }
	action := pick(m, "action", "acquire", "acquire", "acquire", "park a new one", "park a new one", "release", "release", "release",
		"wait", "wait", "renew", "park", "check", "amend", "resume", "drop", "return", "yield", "evict", "replay", "crowd", "quarantine", "renew waiters", "enroll")
	if m.plain {
		action = pick(m, "plain action", action, "park a new one", "hand off", "return", "acquire")
	}
	of := m.target()
	if m.flow && flag("flow") {
		m.apply(m.flowOp(of))
		return
	}
	switch action {
	case "hand off":
		for _, holder := range m.memory.Do(store.Inspect{Lock: m.name, Count: 1}).Entries {
			m.apply(store.Release{Lock: m.name, ID: holder.ID, WakeAhead: pick(m, "ahead", 0, 1, 2, 3)})
		}
	case "renew waiters":
		m.apply(store.RenewWaiters{Lock: m.name, IDs: []string{of.ID, m.target().ID, "unknown"}})
	case "enroll":
		m.apply(m.enroll(of))
	case "acquire":
		m.apply(m.acquire())
	case "crowd":
		op := m.acquire()
		if len(m.acquires) < store.Batch && rapid.IntRange(0, 9).Draw(m.t, "crowd") == 5 {
			m.crowd(op)
		}
		m.apply(op)
	case "park a new one":
		of = m.acquire()
		m.apply(of)
		fallthrough
	case "park":
		if of.Job != "" {
			m.apply(park(of, pick(m, "keep", time.Hour, 5*time.Second), flag("at turn")))
		}
	case "release":
		m.apply(store.Release{Lock: m.name, ID: of.ID, MayBeInFlight: flag("in flight"), WakeAhead: pick(m, "ahead", 0, 1, 3), Unused: flag("unused")})
	case "renew":
		m.apply(store.Renew{Lock: m.name, ID: of.ID})
	case "check":
		m.apply(store.Check{Lock: m.name, WakeAhead: pick(m, "ahead", 0, 2), WakeCursor: pick(m, "cursor", m.wakeCursor, "")})
	case "amend":
		m.apply(store.Amend{
			Lock: m.name, ID: of.ID, TTL: pick(m, "total", 0, 3*time.Second), Reentries: pick(m, "reentries", 0, 2),
			Lead: flag("lead"), Secret: pick(m, "secret", "", "s"), Client: pick(m, "client", "", storetest.Client),
		})
	case "resume":
		m.apply(store.Resume{Lock: m.name, ID: of.ID, Client: storetest.Client, Secret: pick(m, "secret", "s", "wrong")})
	case "drop":
		m.apply(store.Drop{Lock: m.name, Job: of.Job, Marker: of.ID})
	case "return": // a job comes back, perhaps on other terms
		op := m.acquire()
		op.Job = of.Job
		m.acquires[len(m.acquires)-1] = op
		m.apply(op)
	case "yield":
		to := m.target()
		m.apply(store.Yield{Lock: m.name, ID: of.ID, To: pick(m, "to", to.ID, "@"+to.Job)})
	case "evict":
		m.apply(m.evict())
	case "replay":
		m.apply(pick(m, "earlier", m.history...))
	case "quarantine":
		d := pick(m, "quarantine", 0, 0, time.Second, 3*time.Second)
		if m.hooks.Quarantines {
			m.tested.Quarantine(d)
			m.memory.Quarantine(d)
		}
	case "wait":
		m.advance(pick(m, "pause", time.Microsecond, 30*time.Millisecond, time.Second, time.Second+store.Overtime, 2*time.Second, 4*time.Second))
	}
}

func (m *model) flowOp(of store.Acquire) store.Op {
	flag := func(label string) bool { return pick(m, label, false, true) }
	switch action := pick(m, "flow action", "stand by", "stand by", "stand by", "pause", "check", "reschedule", "drop"); {
	case action == "pause":
		return store.Pause{Lock: m.name, For: pick(m, "for", 0, 0, 25*time.Millisecond, 3*time.Second), AtLeast: flag("at least")}
	case action == "check":
		return store.Check{Lock: m.name, WakeAhead: 2, Lead: pick(m, "lead", 80*time.Millisecond, 2*time.Second)}
	case action == "reschedule" || of.Job == "":
		return store.Amend{Lock: m.name, ID: of.ID, Client: storetest.Client, Reschedule: true, After: pick(m, "after", 0, time.Second)}
	case action == "drop":
		return store.Drop{Lock: m.name, Job: of.Job}
	}
	op := store.StandBy{
		Lock: m.name, ID: pick(m, "holder", of.ID, of.ID, ""), Terms: of.Terms, Marker: pick(m, "marker", of.ID, "other"), Keep: time.Hour, Grace: 2 * time.Second,
		Elsewhere: flag("elsewhere"), Claim: pick(m, "claim", 0, time.Second), Missed: flag("missed"),
	}
	// A client names a place once, and only if it was not drawn at random.
	if of.Shuffle == 0 && op.ID != "" {
		op.Place = m.places[of.ID]
		delete(m.places, of.ID)
	}
	return op
}

// enroll has a job that may have a place, and some new ones.
func (m *model) enroll(of store.Acquire) store.Enroll {
	op := store.Enroll{Lock: m.name, Grace: 2 * time.Second}
	for range rapid.IntRange(1, 4).Draw(m.t, "enrolled") {
		if of.Job == "" { // a request keeps its job, so this takes a new one
			of = m.acquire()
			of.Job = "job-" + of.ID
			m.acquires[len(m.acquires)-1] = of
		}
		of.Try = false
		op.Jobs = append(op.Jobs, store.Enrollment{
			Terms: of.Terms, Marker: pick(m, "marker", of.ID, "other"), Replaces: pick(m, "replaces", "", of.ID, "other"),
			Keep: pick(m, "keep", time.Hour, time.Second), AtTurn: pick(m, "at turn", false, true),
			Elsewhere: m.flow && pick(m, "elsewhere", false, true), ReplacesBefore: pick(m, "replaces before", 0, m.memory.Now()),
		})
		of = m.acquire()
	}
	return op
}

// burst parks jobs on a semaphore, and has them come back in any order. Single steps seldom do that.
func (m *model) burst() {
	var terms []store.Terms
	rate := pick(m, "rate", store.Rate{}, store.Rate{Interval: 50 * time.Millisecond, Burst: 2}, store.Rate{Interval: 100 * time.Millisecond, Burst: 2})
	for i := range rapid.IntRange(2, 6).Draw(m.t, "burst of") {
		op := m.acquire()
		op.Job, op.Limit, op.Weight, op.Try = "j"+strconv.Itoa(i), pick(m, "limit", 3, 3, 3, 2, 0), pick(m, "weight", 1, 1, 1, 2), false
		if m.flow {
			op.Rate = rate
		}
		m.acquires[len(m.acquires)-1], terms = op, append(terms, op.Terms)
		m.apply(store.Enroll{Lock: m.name, Grace: 2 * time.Second, Jobs: []store.Enrollment{{Terms: op.Terms, Marker: op.ID, Keep: time.Hour}}})
	}
	for _, terms := range rapid.Permutation(terms).Draw(m.t, "order") {
		op := m.acquire()
		op.Job, op.Limit, op.Weight, op.Rate = terms.Job, terms.Limit, terms.Weight, terms.Rate
		m.acquires[len(m.acquires)-1] = op
		m.apply(op)
		m.advance(pick(m, "pause", 0, 125*time.Millisecond, time.Microsecond))
		if pick(m, "release", true, false) {
			m.apply(store.Release{Lock: m.name, ID: op.ID})
		}
	}
}

func (m *model) advance(d time.Duration) {
	m.tested.Advance(d)
	m.memory.Advance(d)
}

func (m *model) evict() store.Evict {
	seen := m.memory.Do(store.Inspect{Lock: m.name, Count: 2})
	tokens, places := []int64{0, 0}, []string{"", "", "", "100000000000002"}
	for _, e := range seen.Entries {
		tokens, places = append(tokens, e.Grant.Token), append(places, e.Place)
	}
	op := store.Evict{
		Lock: m.name, ID: "op" + strconv.Itoa(len(m.history)), Waiters: pick(m, "waiters", false, false, true),
		FirstToken: pick(m, "first", tokens...), LastToken: pick(m, "last", tokens...),
		JoinedBy: pick(m, "joined", 0, seen.Now.Add(-time.Second)),
	}
	if op.Waiters {
		op.After = pick(m, "after", places...)
	}
	return op
}

func park(of store.Acquire, keep time.Duration, atTurn bool) store.Park {
	return store.Park{Lock: of.Lock, ID: of.ID, Job: of.Job, Keep: keep, Grace: 2 * time.Second, AtTurn: atTurn}
}

// crowd adds more requests like op than one operation handles.
func (m *model) crowd(op store.Acquire) {
	for range store.Batch + 3 {
		op.ID = "r" + strconv.Itoa(len(m.acquires))
		if op.About = "about-" + op.ID; op.Job != "" {
			op.Job = "job-" + op.ID
		}
		m.acquires = append(m.acquires, op)
		if m.both(op); op.Job != "" {
			m.sameNotifications(op)
			m.both(park(op, time.Hour, false))
		}
		m.sameNotifications(op)
	}
}

func (m *model) both(op store.Op) store.Result {
	want := m.memory.Do(op)
	m.same(op, want, m.tested.Do(op))
	if acquire, ok := op.(store.Acquire); ok && want.Place != "" {
		m.places[acquire.ID] = want.Place
	}
	if want.WakeCursor != "" {
		m.wakeCursor = want.WakeCursor
	}
	return want
}

func (m *model) same(op store.Op, want, got store.Result) {
	if !reflect.DeepEqual(want, got) {
		m.t.Fatalf("%#v (-memory +tested):\n%s", op, cmp.Diff(want, got))
	}
}

// sameNotifications must follow each operation, since those of two may take different ways.
func (m *model) sameNotifications(op store.Op) {
	if diff := cmp.Diff(m.memory.Notifications(), m.tested.Notifications(), cmpopts.EquateEmpty()); diff != "" {
		m.t.Fatalf("notifications after %#v (-memory +tested):\n%s", op, diff)
	}
}

func (m *model) apply(op store.Op) {
	m.history = append(m.history, op)
	if standBy, ok := op.(store.StandBy); ok { // by a replay, another request may have the place
		standBy.Place = ""
		m.history[len(m.history)-1] = standBy
	}
	if got, applied := m.hooks.try(m.t, op); applied {
		m.same(op, m.memory.Do(op), got)
	} else {
		m.both(op)
	}
	m.sameNotifications(op)
	m.both(store.Inspect{Lock: m.name, Line: true, Count: 20})
	holders := m.both(store.Inspect{Lock: m.name, Count: 200}).Entries

	if m.hooks.After != nil {
		m.hooks.After(m.t, m.name)
	}
	weight, limit := 0, math.MaxInt
	for _, h := range holders {
		if weight += h.Weight; h.Limit != 0 {
			limit = min(limit, h.Limit)
		}
	}
	if weight > limit {
		m.t.Fatalf("after %#v the holders weigh %d, above their limit of %d", op, weight, limit)
	}
}
