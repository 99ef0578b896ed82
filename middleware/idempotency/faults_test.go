package idempotency_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
	"github.com/queuedlock/qlock/middleware/idempotency"
)

const childLiveness = 3 * time.Second

// serveCharges is a server process. Its arguments are the addresses of its Redis, and of
// a second one that stands for the bank. A charge lasts until the test confirms it.
func serveCharges(args []string) error {
	rdb, bank := redis.NewClient(&redis.Options{Addr: args[0]}), redis.NewClient(&redis.Options{Addr: args[1]})
	locks, err := core.New(rdb, core.WithLivenessTimeout(childLiveness), core.WithLogger(zap.NewNop()))
	if err != nil {
		return err
	}
	server := httptest.NewServer(idempotency.New(locks, rdb, user, patient)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx := context.WithoutCancel(r.Context())
		run := bank.Incr(ctx, "charges").Val()
		fmt.Println("charging")
		bank.BLPop(ctx, 0, "confirmed")
		created(w, r, int32(run))
	})))
	fmt.Println(server.URL)
	select {}
}

func TestFortyDuplicatesOnTwoServersMakeOneCharge(t *testing.T) {
	t.Parallel()
	for fault, want := range map[string]reply{
		"none":         {status: http.StatusCreated, body: "charge 1"},
		"a kill":       {status: http.StatusInternalServerError, body: "outcome_unknown"},
		"a hung Redis": {status: http.StatusCreated, body: "charge 1"},
	} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			store, bank := testserver.StartRedis(t), testserver.StartRedis(t)
			servers, urls := make([]*testserver.Child, 2), make([]string, 2)
			for i := range servers {
				servers[i] = testserver.StartChild(t, "server", store.Addr, bank.Addr)
				urls[i] = servers[i].Line(t)
			}
			replies := make(chan reply, 40)
			for i := range cap(replies) {
				go func() { replies <- payUntilAnswered(t.Context(), urls, i) }()
			}
			var charging *testserver.Child
			select {
			case <-servers[0].Lines:
				charging = servers[0]
			case <-servers[1].Lines:
				charging = servers[1]
			case early := <-replies:
				t.Fatalf("got %v before any charge", early)
			}
			awaitLine(t, locktest.Client(t, store.Client(t)), 2) // one copy of each server waits for the rest

			switch fault {
			case "a kill":
				charging.Kill()
			case "a hung Redis":
				store.Freeze()
				send(t.Context(), http.MethodPost, urls[0], "", "Idempotency-Key", "new").want(t, http.StatusServiceUnavailable, "") // by now the lease is lost
			}
			bank.Do(t, "rpush", "confirmed", "1", "2")
			if fault == "a hung Redis" {
				testserver.Receive(t, replies).want(t, want.status, want.body)
				store.Thaw()
				replies <- pay(t.Context(), urls[1])
			}
			for range cap(replies) {
				testserver.Receive(t, replies).want(t, want.status, want.body)
			}
			if charges := bank.Do(t, "get", "charges"); charges != "1" {
				t.Errorf("%s charges were made", charges)
			}
		})
	}
}

// payUntilAnswered tries again as a client should: after a 503, a 409 or a broken connection.
func payUntilAnswered(ctx context.Context, urls []string, first int) reply {
	for i := first; ; i++ {
		r := pay(ctx, urls[i%len(urls)])
		if ctx.Err() != nil || r.status != 0 && r.header.Get("Retry-After") == "" {
			return r
		}
	}
}

func TestAnInterruptedRequestRunsAgainOnlyByOption(t *testing.T) {
	t.Parallel()
	for _, fault := range []string{"panic", "lost lease"} {
		for _, opts := range [][]idempotency.Option{nil, {idempotency.WithRerun()}} {
			t.Run(fmt.Sprint(fault, len(opts)), func(t *testing.T) {
				t.Parallel()
				var s *shop
				s = newShop(t, func(w http.ResponseWriter, r *http.Request, run int32) {
					switch lease, _ := core.FromContext(r.Context()); {
					case run > 1:
						created(w, r, run)
					case fault == "panic":
						panic(http.ErrAbortHandler)
					default:
						_, _ = s.locks.ForceUnlock(t.Context(), lease.Name())
						<-r.Context().Done() // and then returns, which would be a 200
					}
				}, opts...)
				if first := s.pay(); first.status != 0 && !strings.Contains(first.body, "outcome_unknown") {
					t.Errorf("the first request got %v", first)
				}
				for range 2 {
					if opts == nil {
						s.pay().want(t, http.StatusInternalServerError, "outcome_unknown")
					} else {
						s.pay().want(t, http.StatusCreated, "charge 2")
					}
				}
			})
		}
	}
}

func TestAClaimThatLandsLateDoesNotBlockItsKey(t *testing.T) {
	t.Parallel()
	s := &shop{T: t, redis: testserver.StartRedis(t)}
	proxy := testserver.NewProxy(t, s.redis.Addr)
	rdb := proxy.Client(t)
	hold := sync.OnceFunc(proxy.HoldRequests)
	rdb.AddHook(beforeWrite{"started", func() error { hold(); return nil }})
	s.open(rdb, created)
	s.pay().want(t, http.StatusServiceUnavailable, "unavailable")
	s.wantRuns(0)
	proxy.Resume()
	s.pay().want(t, http.StatusCreated, "charge 1")
}

// beforeWrite is a go-redis hook that runs before a record is put in a state, and can fail that.
type beforeWrite struct {
	state string
	run   func() error
}

func (beforeWrite) DialHook(next redis.DialHook) redis.DialHook { return next }

func (beforeWrite) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (h beforeWrite) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if args := cmd.Args(); len(args) > 4 && strings.HasPrefix(fmt.Sprint(args[4]), "1 "+h.state) {
			if err := h.run(); err != nil {
				return err
			}
		}
		return next(ctx, cmd)
	}
}

// markStarted rewrites the only record as that of a running attempt.
func (s *shop) markStarted(attempt string) {
	rdb := s.redis.Client(s)
	key := rdb.Keys(s.Context(), "qlock:i:*").Val()[0]
	fingerprint := strings.Fields(rdb.Get(s.Context(), key).Val())[3]
	rdb.Set(s.Context(), key, fmt.Sprintf("1 started %s %s 0", attempt, fingerprint), time.Hour)
}

func TestAStalledDuplicateDoesNotRunBesideANewerAttempt(t *testing.T) {
	t.Parallel()
	s := &shop{T: t, redis: testserver.StartRedis(t)}
	rdb := s.redis.Client(t)
	rdb.AddHook(beforeWrite{"unknown", func() error { s.markStarted("newer"); return nil }})
	s.open(rdb, created)
	s.pay().want(t, http.StatusCreated, "charge 1")
	s.markStarted("dead")
	s.pay().want(t, http.StatusConflict, "in_progress")
	s.wantRuns(1)
}

func TestTheRecordOfARunningRequestOutlastsAShortTTL(t *testing.T) {
	t.Parallel()
	var s *shop
	s = newShop(t, func(w http.ResponseWriter, r *http.Request, _ int32) {
		rdb := s.redis.Client(t)
		fmt.Fprint(w, rdb.TTL(r.Context(), rdb.Keys(r.Context(), "qlock:i:*").Val()[0]).Val() > time.Minute)
	}, idempotency.WithTTL(time.Second))
	s.pay().want(t, http.StatusOK, "true")
}

func TestAReplyThatRedisDoesNotTakeCausesNoSecondRun(t *testing.T) {
	t.Parallel()
	s := &shop{T: t, redis: testserver.StartRedis(t)}
	rdb := s.redis.Client(t)
	rdb.AddHook(beforeWrite{"done", func() error { return errors.New("too large for the proxy") }})
	s.open(rdb, created, idempotency.WithRerun(), idempotency.WithFinishFor(0))
	s.pay().want(t, http.StatusCreated, "charge 1")
	s.pay().want(t, http.StatusInternalServerError, "reply_not_stored")
}

func TestWithoutALoggerAReplyThatCannotBeStoredIsLogged(t *testing.T) {
	log, server := locktest.CaptureLog(t), testserver.StartRedis(t)
	rdb := server.Client(t)
	rdb.AddHook(beforeWrite{"done", func() error { return errors.New("too large for the proxy") }})
	guard := idempotency.New(locktest.Client(t, server.Client(t)), rdb, user, patient, idempotency.WithFinishFor(0))
	web := httptest.NewServer(guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { created(w, r, 1) })))
	defer web.Close()
	pay(t.Context(), web.URL).want(t, http.StatusCreated, "charge 1")
	pay(t.Context(), web.URL).want(t, http.StatusInternalServerError, "reply_not_stored")
	log.Want(t, "could not store a reply")
}

func TestWithoutLocksNothingRunsButRepliesAreStillReplayed(t *testing.T) {
	t.Parallel()
	s := newShop(t, created)
	s.pay().want(t, http.StatusCreated, "charge 1")
	expect.OK(t, s.locks.Close())
	s.pay().want(t, http.StatusCreated, "charge 1")
	s.pay("User", "new").want(t, http.StatusServiceUnavailable, "unavailable")
}
