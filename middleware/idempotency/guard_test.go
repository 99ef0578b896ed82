package idempotency_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
	"github.com/queuedlock/qlock/middleware/idempotency"
	"github.com/queuedlock/qlock/store/postgres"
)

func TestARepeatGetsTheStoredReplyWithoutCookies(t *testing.T) {
	t.Parallel()
	s := newShop(t, func(w http.ResponseWriter, r *http.Request, _ int32) {
		w.Header()["Link"] = []string{"a", "b\xff"}
		http.SetCookie(w, &http.Cookie{Name: "session", Value: "secret"})
		w.WriteHeader(http.StatusCreated)
		w.Header().Set("Too-Late", "1")
		fmt.Fprint(w, idempotency.Key(r.Context()), "\r\n\r\n\x00")
		_, _ = io.Copy(w, r.Body)
	})
	const body = "k\r\n\r\n\x005 EUR"
	first := s.pay("Request-Id", "1").want(t, http.StatusCreated, body)
	again := send(t.Context(), http.MethodPost, s.url+"/pay", "5 EUR", "Idempotency-Key", `"k"`, "Request-Id", "2").want(t, http.StatusCreated, body)
	if first.isReplay() || first.header.Get("Set-Cookie") == "" || first.header.Get("Too-Late") != "" {
		t.Errorf("the first reply has %v", first.header)
	}
	if h := again.header; !again.isReplay() || h.Get("Set-Cookie") != "" || !slices.Equal(h["Link"], first.header["Link"]) || h.Get("Request-Id") != "2" {
		t.Errorf("the replay has %v", h)
	}
	s.wantRuns(1)

	rdb := s.redis.Client(t)
	key := rdb.Keys(t.Context(), "qlock:i:*").Val()[0]
	if ttl := rdb.TTL(t.Context(), key).Val(); ttl < 23*time.Hour || ttl > 24*time.Hour {
		t.Errorf("the reply is kept for %v", ttl)
	}
	if stored := rdb.Get(t.Context(), key).Val(); !strings.HasPrefix(stored, "1 done ") || !strings.HasSuffix(stored, " 201\nLink: a\r\nLink: b\xff\r\n\r\n"+body) {
		t.Errorf("the record is %q", stored)
	}
	expect.OK(t, rdb.Set(t.Context(), key, "2 from a newer release", 0).Err())
	s.pay().want(t, http.StatusServiceUnavailable, "unavailable")
	s.wantRuns(1)
}

func TestScopesAreApartAndAKeyFitsOnlyOneRequest(t *testing.T) {
	t.Parallel()
	s := newShop(t, created)
	s.pay("User", "ann").want(t, http.StatusCreated, "charge 1")
	s.pay("User", "bob").want(t, http.StatusCreated, "charge 2")
	send(t.Context(), http.MethodPost, s.url+"/pay", "5 EUR", "User", "an", "Idempotency-Key", "nk").want(t, http.StatusCreated, "charge 3")
	for _, other := range [][3]string{{"PUT", "/pay", "5 EUR"}, {"POST", "/refund", "5 EUR"}, {"POST", "/pay?to=me", "5 EUR"}, {"POST", "/pay", "6 EUR"}} {
		send(t.Context(), other[0], s.url+other[1], other[2], "User", "ann", "Idempotency-Key", "k").want(t, http.StatusUnprocessableEntity, "key_reused")
	}
	s.pay("User", "nobody").want(t, http.StatusBadRequest, "scope_missing")
	s.pay("User", "anonymous").want(t, http.StatusBadRequest, `"type":"https://`).want(t, http.StatusBadRequest, "scope_missing")
	s.wantRuns(3)
}

func TestBadRequestsAreRefusedUnrun(t *testing.T) {
	t.Parallel()
	s := newShop(t, created, idempotency.WithMaxRequestSize(5))
	withKey := func(key string) reply { return send(t.Context(), http.MethodPost, s.url, "", "Idempotency-Key", key) }
	for _, key := range []string{"", `""`, `"open`, `a"b`, "a b", "a,b", `"\n"`, "é", strings.Repeat("k", 256)} {
		withKey(key).want(t, http.StatusBadRequest, "key_invalid")
	}
	s.pay("Idempotency-Key", "second").want(t, http.StatusBadRequest, "key_invalid")
	send(t.Context(), http.MethodPost, s.url, "").want(t, http.StatusBadRequest, "key_missing")
	send(t.Context(), http.MethodPost, s.url, "50 EUR", "Idempotency-Key", "k").want(t, http.StatusRequestEntityTooLarge, "5 bytes")

	endless, recorded := httptest.NewRequest(http.MethodPost, "/", io.MultiReader(strings.NewReader("of unknown length"))), httptest.NewRecorder()
	endless.Header.Set("Idempotency-Key", "k")
	idempotency.New(s.locks, s.redis.Client(t), user, idempotency.WithMaxRequestSize(5))(nil).ServeHTTP(recorded, endless)
	reply{status: recorded.Code}.want(t, http.StatusRequestEntityTooLarge, "")
	s.wantRuns(0)

	withKey(`"a \"b\", \\"`).want(t, http.StatusCreated, "charge 1")
	withKey(strings.Repeat("k", 255)).want(t, http.StatusCreated, "charge 2")
	send(t.Context(), http.MethodGet, s.url, "").want(t, http.StatusCreated, "charge 3")
}

func TestAnOptionalKeyMayBeMissing(t *testing.T) {
	t.Parallel()
	s := newShop(t, created, idempotency.WithOptionalKey())
	for range 2 {
		s.pay().want(t, http.StatusCreated, "charge 1")
		send(t.Context(), http.MethodPost, s.url, "").want(t, http.StatusCreated, "")
	}
	s.wantRuns(3)
}

// gate is a handler that waits to be let through.
type gate struct {
	entered chan context.Context
	leave   chan struct{}
}

func newGate() gate { return gate{make(chan context.Context, 9), make(chan struct{})} }

func (g gate) handle(w http.ResponseWriter, r *http.Request, run int32) {
	g.entered <- r.Context()
	<-g.leave
	created(w, r, run)
}

func TestADuplicateWaitsOnlySoLong(t *testing.T) {
	t.Parallel()
	g := newGate()
	s := newShop(t, g.handle, idempotency.WithWait(50*time.Millisecond))
	first := s.start()
	testserver.Receive(t, g.entered)
	if s.pay().want(t, http.StatusConflict, "in_progress").header.Get("Retry-After") == "" {
		t.Error("the 409 does not say when to come back")
	}
	send(t.Context(), http.MethodPost, s.url, "other", "Idempotency-Key", "k").want(t, http.StatusUnprocessableEntity, "")
	close(g.leave)
	testserver.Receive(t, first).want(t, http.StatusCreated, "charge 1")
}

func TestAClientThatHangsUpDoesNotLoseTheReply(t *testing.T) {
	t.Parallel()
	g := newGate()
	s := newShop(t, g.handle)
	ctx, hangUp := context.WithCancel(t.Context())
	gone := make(chan reply)
	go func() { gone <- pay(ctx, s.url) }()
	handling := testserver.Receive(t, g.entered)
	hangUp()
	testserver.Receive(t, gone)
	retry := s.start()
	if awaitLine(t, s.locks, 1); handling.Err() != nil {
		t.Error("the handler was cancelled")
	}
	close(g.leave)
	testserver.Receive(t, retry).want(t, http.StatusCreated, "charge 1")
}

func TestAReplyTooLargeToStoreCausesNoSecondRun(t *testing.T) {
	t.Parallel()
	large := strings.Repeat("x", 60)
	for name, handle := range map[string]func(http.ResponseWriter, *http.Request, int32){
		"body": func(w http.ResponseWriter, _ *http.Request, _ int32) {
			fmt.Fprint(w, large)
			fmt.Fprint(w, large+"end")
		},
		"headers": func(w http.ResponseWriter, _ *http.Request, _ int32) {
			w.Header().Set("A", large)
			fmt.Fprint(w, large+"end")
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t, handle, idempotency.WithMaxReplySize(100), idempotency.WithRerun())
			s.pay().want(t, http.StatusOK, large+"end")
			s.pay().want(t, http.StatusInternalServerError, "with status 200")
			s.wantRuns(1)
		})
	}
}

func TestOnlyAStatusThatIsNotStoredFreesTheKey(t *testing.T) {
	t.Parallel()
	failsOnce := func(w http.ResponseWriter, r *http.Request, run int32) {
		if run == 1 {
			w.WriteHeader(http.StatusBadGateway)
		}
		created(w, r, run)
	}
	all, some := newShop(t, failsOnce), newShop(t, failsOnce, idempotency.WithStoredStatuses(func(status int) bool { return status < 500 }))
	some.pay().want(t, http.StatusBadGateway, "charge 1")
	for range 2 {
		all.pay().want(t, http.StatusBadGateway, "charge 1")
		some.pay().want(t, http.StatusCreated, "charge 2")
	}
}

func TestNewPanicsAndNamesTheCause(t *testing.T) {
	t.Parallel()
	locks, rdb, ring := core.NewInMemory(), testserver.StartRedis(t).Client(t), redis.NewRing(&redis.RingOptions{})
	defer locks.Close()
	defer ring.Close()
	with := func(opt idempotency.Option) func() { return func() { idempotency.New(locks, rdb, user, opt) } }
	for cause, build := range map[string]func(){
		"locks is nil":       func() { idempotency.New(nil, rdb, user) },
		"client is nil":      func() { idempotency.New(locks, nil, user) },
		"Ring":               func() { idempotency.New(locks, ring, user) },
		"scope":              func() { idempotency.New(locks, rdb, nil) },
		"option is nil":      with(nil),
		"use Open":           with(idempotency.WithTransaction()),
		"backend is nil":     func() { idempotency.Open(locks, nil, user) },
		"pool is nil":        func() { idempotency.Open(locks, postgres.New(nil), user) },
		"WithWait":           with(idempotency.WithWait(-1)),
		"WithTTL":            with(idempotency.WithTTL(24)),
		"WithMaxRequestSize": with(idempotency.WithMaxRequestSize(-1)),
		"WithMaxReplySize":   with(idempotency.WithMaxReplySize(0)),
		"WithStoredStatuses": with(idempotency.WithStoredStatuses(nil)),
	} {
		func() {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, cause) {
					t.Errorf("got panic %q, want one with %q", got, cause)
				}
			}()
			build()
		}()
	}
}

func TestABodyCountsWhoeverElseReadsIt(t *testing.T) {
	t.Parallel()
	rdb := testserver.StartRedis(t).Client(t)
	locks := locktest.Client(t, rdb, core.WithLogger(zap.NewNop()))
	fromForm := func(r *http.Request) (string, error) { return r.FormValue("user"), nil }
	guarded := idempotency.New(locks, rdb, fromForm)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	for reader, c := range map[string]struct {
		read func(*http.Request)
		want []int
	}{
		"scope":  {func(*http.Request) {}, []int{http.StatusOK, http.StatusUnprocessableEntity}},
		"form":   {func(r *http.Request) { _ = r.ParseForm() }, []int{http.StatusOK, http.StatusUnprocessableEntity}},
		"buffer": {func(r *http.Request) { _, _ = io.ReadAll(r.Body) }, []int{http.StatusServiceUnavailable}},
	} {
		for amount, want := range c.want {
			r, w := httptest.NewRequest(http.MethodPost, "/pay", strings.NewReader(fmt.Sprint("user=7&amount=", amount))), httptest.NewRecorder()
			r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
			r.Header.Set("Idempotency-Key", reader)
			c.read(r)
			if guarded.ServeHTTP(w, r); w.Code != want {
				t.Errorf("%s, request %d: got %d, want %d", reader, amount, w.Code, want)
			}
		}
	}
}

func TestAControlCharacterInAHeaderDoesNotSpoilItsRecord(t *testing.T) {
	t.Parallel()
	s := newShop(t, func(w http.ResponseWriter, r *http.Request, run int32) {
		w.Header().Set("File-Name", "a\x01b")
		created(w, r, run)
	})
	s.pay() // which Go's client cannot read either
	if name := s.pay().want(t, http.StatusCreated, "charge 1").header.Get("File-Name"); name != "a b" {
		t.Errorf("the header is %q", name)
	}
}
