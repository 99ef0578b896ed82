package backend_test

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/queuedlock/qlock/dedupe/internal/backend"
	"github.com/queuedlock/qlock/dedupe/internal/entry"
	"github.com/queuedlock/qlock/internal/redisx"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/sqltest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// opener returns one more process's backend on the same entries.
type opener func() backend.Backend

func configOf(t *testing.T) backend.Config {
	return backend.Config{
		Channel: "changes", Timeout: testserver.Timeout, Log: zap.NewNop(), Closed: t.Context().Done(),
		Undecodable: func(key string, err error) { t.Errorf("%q: %v", key, err) },
	}
}

func TestMemoryConforms(t *testing.T) {
	t.Parallel()
	b := backend.NewMemory()
	conform(t, func() backend.Backend { return b })
}

func TestRedisConforms(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	open := func() backend.Backend {
		target, err := redisx.Identify(server.Client(t))
		expect.OK(t, err)
		return backend.NewRedis(target, configOf(t))
	}
	conform(t, open)
	t.Run("watchers", func(t *testing.T) { watchersHearOfEveryReplace(t, open) })
}

func TestSQLConforms(t *testing.T) {
	sqltest.Each(t, sqltest.All, func(t *testing.T, db sqltest.Database) {
		if db.Kind == sqltest.MariaDB {
			db = db.With("sql_safe_updates=1&completion_type=1")
		}
		open := func() backend.Backend {
			b, err := backend.NewSQL(db.Backend(t), configOf(t))
			expect.OK(t, err)
			return b
		}
		conform(t, open)
		t.Run("watchers", func(t *testing.T) { watchersHearOfEveryReplace(t, open) })
	})
}

// conform checks what the cache needs of every backend. Each part has keys of its own.
func conform(t *testing.T, open opener) {
	for name, test := range map[string]func(*testing.T, opener){
		"any key and any body are kept apart and whole": keysAndBodiesAreBytes,
		"a swap needs the header that it expects":       swapsAreConditional,
		"an expired entry is absent":                    entriesExpire,
		"each key of a batch has its own outcome":       batchesAreByKey,
		"of rival claims one wins":                      oneClaimWins,
	} {
		t.Run(name, func(t *testing.T) { test(t, open) })
	}
}

// value returns an entry with a header of its own.
func value(body string) entry.Entry {
	return entry.Entry{Kind: entry.Value, Nonce: entry.NewNonce(), FreshUntil: time.Now(), RefreshAfter: time.Now(), Body: []byte(body)}
}

// want expects a key to hold e, or nothing if e is zero.
func want(t *testing.T, b backend.Backend, key string, e entry.Entry) {
	t.Helper()
	header := ""
	if e.Kind != entry.None {
		header = e.Header()
	}
	// One key and several are read in different ways.
	for _, got := range []backend.Found{b.Read(t.Context(), key)[0], b.Read(t.Context(), "absent", key)[1]} {
		if got.Err != nil || got.Entry.Stored != header || got.Entry.Nonce != e.Nonce || !bytes.Equal(got.Entry.Body, e.Body) {
			t.Fatalf("%.40q holds %q and %.40q, %v; want %q and %.40q", key, got.Entry.Stored, got.Entry.Body, got.Err, header, e.Body)
		}
	}
}

func swap(t *testing.T, b backend.Backend, change backend.Change) entry.Entry {
	t.Helper()
	found := b.Swap(t.Context(), true, change)[0]
	expect.OK(t, found.Err)
	return found.Entry
}

func keysAndBodiesAreBytes(t *testing.T, open opener) {
	writer, reader, long := open(), open(), strings.Repeat("k", 5000)
	entries := map[string]entry.Entry{long: value(strings.Repeat("\x00\xff", 1<<19))}
	for _, key := range []string{"k", "K", "k ", "k\x00", "\xff'\\--", "🎉", long[:199], long[:200], long[:201], long + "x"} {
		entries[key] = value(key + "';")
	}
	entries["empty"] = value("")
	for key, e := range entries {
		expect.OK(t, writer.Replace(t.Context(), key, e, time.Hour))
	}
	for key, e := range entries {
		want(t, reader, key, e)
		expect.OK(t, writer.Replace(t.Context(), key, entry.Entry{}, 0))
		want(t, reader, key, entry.Entry{})
	}
}

func swapsAreConditional(t *testing.T, open opener) {
	const key = "swapped"
	b, first, second, third := open(), value("first"), value("second"), value("third")
	if got := swap(t, b, backend.Change{Key: key, From: second.Header(), To: first, TTL: time.Hour}); got.Stored != "" {
		t.Errorf("a swap of an absent entry gave %+v", got)
	}
	if got := swap(t, b, backend.Change{Key: key, To: first, TTL: time.Hour}); got.Nonce != first.Nonce {
		t.Errorf("the first swap gave %+v", got)
	}
	for _, refused := range []backend.Change{{To: second, TTL: time.Hour}, {From: third.Header(), To: second, TTL: time.Hour}, {From: third.Header()}, {}} {
		refused.Key = key
		if got := swap(t, b, refused); got.Nonce != first.Nonce || string(got.Body) != "first" {
			t.Errorf("%+v gave %+v", refused, got)
		}
	}
	swap(t, b, backend.Change{Key: key, From: first.Header(), To: second, KeepBody: true, TTL: time.Hour})
	second.Body = first.Body
	want(t, b, key, second)
	swap(t, b, backend.Change{Key: key, From: second.Header(), To: third, TTL: time.Hour})
	want(t, b, key, third)
	swap(t, b, backend.Change{Key: key, From: third.Header(), To: first})
	want(t, b, key, entry.Entry{})
}

func entriesExpire(t *testing.T, open opener) {
	b, old, next := open(), value("old"), value("next")
	expect.OK(t, b.Note(t.Context(), "noted", old, time.Millisecond))
	expect.OK(t, b.Replace(t.Context(), "replaced", old, time.Millisecond))
	expect.OK(t, b.Note(t.Context(), "shortened", next, time.Hour))
	swap(t, b, backend.Change{Key: "shortened", From: next.Header(), To: old, TTL: time.Millisecond})
	for _, key := range []string{"noted", "replaced", "shortened"} {
		testserver.Eventually(t, key+" expires", func() bool { return b.Read(t.Context(), key)[0].Entry.Stored == "" })
		swap(t, b, backend.Change{Key: key, From: old.Header(), To: next, TTL: time.Hour})
		want(t, b, key, entry.Entry{})
		swap(t, b, backend.Change{Key: key, To: next, TTL: time.Hour})
		want(t, b, key, next)
	}
}

func batchesAreByKey(t *testing.T, open opener) {
	const n = 400
	b, keys, changes, after := open(), make([]string, n), make([]backend.Change, n), make([]entry.Entry, n)
	for i := range n {
		keys[i] = "batch:" + strconv.Itoa(n-i)
		changes[i] = backend.Change{Key: keys[i], To: value("old " + keys[i]), TTL: time.Hour}
	}
	expect.OK(t, backend.FirstError(b.Swap(t.Context(), false, changes[:n-10]...)))
	for i, old := range changes {
		next := backend.Change{Key: old.Key, From: old.To.Header(), To: value("new " + old.Key), TTL: time.Hour}
		switch after[i] = next.To; {
		case i >= n-10:
			next.From = ""
		case i%4 == 0:
			next.From, after[i] = next.To.Header(), old.To
		case i%4 == 1:
			next.KeepBody, after[i].Body = true, old.To.Body
		case i%4 == 2:
			next.TTL, after[i] = 0, entry.Entry{}
		}
		changes[i] = next
	}
	swapped, read := b.Swap(t.Context(), false, changes...), b.Read(t.Context(), keys...)
	for i, e := range after {
		if swapped[i].Err != nil || swapped[i].Entry.Nonce != e.Nonce || read[i].Entry.Nonce != e.Nonce || !bytes.Equal(read[i].Entry.Body, e.Body) {
			t.Fatalf("change %d gave %+v and left %+v, want %+v", i, swapped[i], read[i], e)
		}
	}
}

// Half of the rivals name the keys in the other order, which must not deadlock.
func oneClaimWins(t *testing.T, open opener) {
	const keys = 5
	processes := []backend.Backend{open(), open()}
	for round := range 4 {
		var wins [keys]atomic.Int32
		var rivals sync.WaitGroup
		for rival := range 6 {
			rivals.Go(func() {
				claim, changes := value(""), make([]backend.Change, keys)
				keyAt := func(i int) int { return []int{i, keys - 1 - i}[rival%2] }
				for i := range changes {
					changes[i] = backend.Change{Key: fmt.Sprint("claimed:", round, ":", keyAt(i)), To: claim, TTL: time.Hour}
				}
				for i, found := range processes[rival/3].Swap(t.Context(), true, changes...) {
					if found.Err != nil || !found.Entry.Claimed() {
						t.Errorf("a claim gave %+v", found)
					} else if found.Entry.Nonce == claim.Nonce {
						wins[keyAt(i)].Add(1)
					}
				}
			})
		}
		rivals.Wait()
		for i := range wins {
			if got := wins[i].Load(); got != 1 {
				t.Errorf("%d claims won a key", got)
			}
		}
	}
}

// watcher notes what it has been told since it was last reset.
type watcher struct {
	mu      sync.Mutex
	keys    map[string]bool
	trusted time.Time
}

func (w *watcher) with(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

func (w *watcher) Invalidate(key string)    { w.with(func() { w.keys[key] = true }) }
func (w *watcher) Reset()                   { w.with(func() { w.keys["reset"], w.trusted = true, time.Time{} }) }
func (w *watcher) TrustUntil(end time.Time) { w.with(func() { w.trusted = end }) }

func watchersHearOfEveryReplace(t *testing.T, open opener) {
	w, writer, long := &watcher{keys: map[string]bool{}}, open(), strings.Repeat("w", 300)
	go open().Watch(w)
	awaitTrust := func(since time.Time) {
		testserver.Eventually(t, "the watcher has caught up", func() (ok bool) {
			w.with(func() { ok = w.trusted.After(since.Add(3 * time.Second)) })
			return ok
		})
	}
	awaitTrust(time.Now())
	w.with(func() { clear(w.keys) })
	expect.OK(t, writer.Replace(t.Context(), "set", value("v"), time.Hour))
	expect.OK(t, writer.Replace(t.Context(), long, entry.Entry{}, 0))
	awaitTrust(time.Now())
	w.with(func() {
		if !w.keys["reset"] && (len(w.keys) != 2 || !w.keys["set"] || !w.keys[long]) { // a busy machine can cause a reset
			t.Errorf("the watcher was told of %v", w.keys)
		}
	})
}
