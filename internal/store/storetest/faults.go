package storetest

import (
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

var faultTests = map[string]func(s script){
	"a replayed acquire finds its own grant or place": func(s script) {
		token := s.acquire("a", held).Token
		equal(s, "token", s.acquire("a", held, try).Token, token)
		s.acquire("b", waiting)
		s.acquire("b", waiting)
		s.line("b")
	},
	"a release frees only its own hold": func(s script) {
		s.acquire("a", held)
		s.expect(absent, store.Release{Lock: name, ID: "stranger"})
		s.holders("a")
	},
	"a late acquire cannot undo its own withdrawal": func(s script) {
		s.expect(absent, store.Release{Lock: name, ID: "a", MayBeInFlight: true})
		s.acquire("a", store.Released)
		s.holders("")
	},
	"a renewal keeps a request alive but revives none": func(s script) {
		s.acquire("a", held)
		s.Advance(liveness - time.Microsecond)
		s.renew("a", held)
		s.Advance(liveness)
		s.renew("a", absent)
		s.holders("")
	},
	"a dead holder and any number of dead waiters cost one timeout": func(s script) {
		s.acquire("a", held)
		s.crowd(waiting)
		s.Advance(second)
		equal(s, "check", s.acquire("live", waiting).Check, s.Now().Add(liveness-second))
		s.Advance(liveness - second)
		for s.check().More {
			s.holders("")
		}
		s.told("live:h")
	},
	"a grant does not extend liveness": func(s script) {
		s.acquire("a", held)
		s.acquire("b", waiting)
		s.Advance(liveness - second)
		s.release("a")
		s.Advance(second)
		s.renew("b", absent)
	},
	"a timed grant tells the first waiter when to check": func(s script) {
		s.acquire("a", held)
		s.acquire("timed", waiting, ttl(second))
		s.acquire("c", waiting)
		s.acquire("d", waiting)
		s.release("a")
		equal(s, "check", s.told("timed:h c:w")[1].Status.Check, s.Now().Add(second+store.Overtime))
		s.release("c")
		s.told("d:w")
		s.Advance(second)
		s.renew("d", waiting)
		s.Advance(store.Overtime)
		s.renew("d", held)
	},
	"a replayed extension counts once": func(s script) {
		s.acquire("a", held, ttl(second))
		for _, total := range []time.Duration{3 * second, 3 * second, 2 * second} {
			op := store.Amend{Lock: name, ID: "a", TTL: total, Client: Client}
			equal(s, "TTL", s.expect(held, op).TTL, 3*second)
		}
		equal(s, "extensions", s.expect(absent, store.LookUp{Lock: name, ID: "a"}).Entries[0].Grant.Extensions, 1)
		s.told("")
	},
	"a detached holder lasts to its TTL and answers to its secret": func(s script) {
		s.acquire("a", held, ttl(time.Minute))
		s.expect(held, store.Amend{Lock: name, ID: "a", Secret: "s"})
		s.Advance(3 * liveness)
		s.expect(absent, store.Resume{Lock: name, ID: "a", Secret: "wrong", Client: Client})
		s.expect(held, store.Resume{Lock: name, ID: "a", Secret: "s", Client: Client})
		s.Advance(time.Minute)
		s.acquire("b", held)
	},
	"a replayed eviction spares the successor": func(s script) {
		s.acquire("a", held)
		s.acquire("b", waiting)
		for range 2 {
			equal(s, "removed", s.expect(absent, store.Evict{Lock: name, ID: "op"}).Eviction.Removed, store.Removed{Holders: 1})
		}
		s.expect(store.Evicted, store.Release{Lock: name, ID: "a"})
		s.expect(absent, store.Evict{Lock: name, ID: "op"})
		s.holders("b")
	},
	"an evicted holder keeps others out until its release": func(s script) {
		s.acquire("a", held)
		s.acquire("b", waiting)
		s.expect(absent, store.Evict{Lock: name, ID: "op"})
		s.told("a:x")
		equal(s, "evicted again", s.expect(absent, store.Evict{Lock: name, ID: "op2"}).Eviction.Holders, 0)
		s.renew("a", store.Evicted)
		s.renew("b", waiting)
		s.expect(store.Evicted, store.Release{Lock: name, ID: "a"})
		s.told("b:h")
	},
	"an evicted holder that does not answer expires when it would have": func(s script) {
		s.acquire("a", held)
		s.Advance(liveness - second)
		s.acquire("b", waiting)
		s.expect(absent, store.Evict{Lock: name, ID: "op"})
		s.Advance(second - time.Microsecond)
		s.renew("a", store.Evicted)
		s.renew("b", waiting)
		s.Advance(time.Microsecond)
		s.renew("b", held)
	},
	"an evicted detached holder has nobody to tell": func(s script) {
		s.acquire("a", held, ttl(time.Minute))
		s.expect(held, store.Amend{Lock: name, ID: "a", Secret: "s"})
		s.acquire("b", waiting)
		s.expect(absent, store.Evict{Lock: name, ID: "op"})
		s.holders("b")
	},
	"an eviction takes only the tokens and arrivals that it names": func(s script) {
		s.acquire("r1", held, reader)
		token := s.acquire("r2", held, reader).Token
		s.acquire("r3", held, reader)
		s.acquire("early", waiting)
		seen := s.Now()
		s.Advance(second)
		s.acquire("late", waiting)
		s.expect(absent, store.Evict{Lock: name, ID: "op", FirstToken: token, LastToken: token, Waiters: true, JoinedBy: seen})
		s.holders("r1 !xr2 r3")
		s.line("late")
	},
	"an eviction in batches spares the successor": func(s script) {
		left := s.crowd(held, reader)
		s.acquire("w", waiting)
		var last store.Result
		for _, id := range []string{"op1", "op2", "op3", "op4"} {
			last = s.expect(absent, store.Evict{Lock: name, ID: id, LastToken: last.Eviction.LastToken, After: last.Eviction.Next})
			left -= last.Eviction.Holders
		}
		equal(s, "readers left", left, 0)
		for _, id := range s.list(false) {
			reader, _ := store.CutRevoked(id)
			s.expect(store.Evicted, store.Release{Lock: name, ID: reader})
		}
		s.expect(absent, store.Evict{Lock: name, ID: "op5", LastToken: last.Eviction.LastToken})
		s.holders("w")
	},
}
