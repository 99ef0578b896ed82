package httplock_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
	httplock "github.com/queuedlock/qlock/middleware/http"
)

const uuid = "6ba7b810-9dad-11d1-80b4-00c04fd430c8"

var (
	id      = httplock.PathValue("id")
	account = httplock.Prefix("account:", id)
	atOnce  = httplock.WithLock(core.WithWait(0))
)

func inMemory(t *testing.T, opts ...core.ClientOption) *core.Client {
	locks := core.NewInMemory(opts...)
	t.Cleanup(func() { _ = locks.Close() })
	return locks
}

// withID returns a POST whose path value "id" and header X-Id are text.
func withID(t *testing.T, text string) *http.Request {
	r := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", strings.NewReader("a=b"))
	r.SetPathValue("id", text)
	r.Header.Set("X-Id", text)
	return r
}

func wantStatus(t *testing.T, h http.Handler, r *http.Request, want int) {
	t.Helper()
	rec := httptest.NewRecorder()
	if h.ServeHTTP(rec, r); rec.Code != want {
		t.Errorf("id %q: got %d %s, want %d", r.PathValue("id"), rec.Code, rec.Body, want)
	}
}

// during returns a handler that calls fn with its request.
func during(fn func(*http.Request)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fn(r)
		noContent(w, r)
	})
}

func TestARequestTakesItsIDAsTypedAndAsUsuallySpelt(t *testing.T) {
	t.Parallel()
	own := func(r *http.Request) (string, error) {
		text, err := id(r.WithContext(context.WithoutCancel(r.Context())))
		return "own/" + text + "/end", err
	}
	upper := strings.ToUpper(uuid)
	for _, tc := range []struct {
		key  httplock.KeyFunc
		id   string
		want []string
	}{
		{account, "7", []string{"account:7"}},
		{account, "Acme", []string{"account:Acme"}},
		{account, "007", []string{"account:007", "account:7"}},
		{account, upper, []string{"account:" + upper, "account:" + uuid}},
		{httplock.Prefix("", httplock.Header("X-Id")), "+7", []string{"+7", "7"}},
		{httplock.Join(httplock.Fixed("007"), id), "urn:uuid:" + uuid, []string{"007:" + uuid, `007:urn\:uuid\:` + uuid}},
		{own, "007", []string{"own/007/end", "own/7/end"}},
	} {
		locks := inMemory(t)
		wantStatus(t, httplock.New(locks, tc.key)(during(func(r *http.Request) {
			var held []string
			for lock, err := range locks.Locks(t.Context(), "") {
				expect.OK(t, err)
				held = append(held, lock.Name)
			}
			if slices.Sort(held); !slices.Equal(held, tc.want) || r.PathValue("id") != tc.id {
				t.Errorf("%q holds %q, want %q", r.PathValue("id"), held, tc.want)
			}
		})), withID(t, tc.id), http.StatusNoContent)
	}
}

func TestSpellingsShareALimitARateAndTheRuleForReads(t *testing.T) {
	t.Parallel()
	t.Run("limit", func(t *testing.T) {
		locks := inMemory(t)
		h := httplock.New(locks, account, atOnce, httplock.WithLock(core.WithLimit(2)))(noContent)
		hold(t, locks, "account:7", core.WithLimit(2))
		wantStatus(t, h, withID(t, "07"), http.StatusNoContent)
		hold(t, locks, "account:7", core.WithLimit(2))
		wantStatus(t, h, withID(t, "07"), http.StatusTooManyRequests)
	})
	t.Run("rate", func(t *testing.T) {
		h := httplock.New(inMemory(t), account, atOnce, httplock.WithLock(core.WithRate(1, time.Hour)))(noContent)
		wantStatus(t, h, withID(t, "07"), http.StatusNoContent)
		wantStatus(t, h, withID(t, "007"), http.StatusTooManyRequests)
		wantStatus(t, h, withID(t, "7"), http.StatusTooManyRequests)
	})
	t.Run("reads", func(t *testing.T) {
		locks := inMemory(t)
		h, read := httplock.New(locks, account, atOnce, httplock.WithSharedReads())(noContent), withID(t, "07")
		read.Method = http.MethodGet
		hold(t, locks, "account:7", core.Shared())
		wantStatus(t, h, read, http.StatusNoContent)
		wantStatus(t, h, withID(t, "07"), http.StatusTooManyRequests)
	})
}

func TestAnotherSpellingFailsOpenToo(t *testing.T) {
	t.Parallel()
	proxy := testserver.NewProxy(t, testserver.StartRedis(t).Addr)
	proxy.Blackhole()
	locks := locktest.Client(t, proxy.Client(t), core.WithBreaker(core.Breaker{Timeout: 50 * time.Millisecond}))
	t.Cleanup(proxy.Resume)
	h := httplock.New(locks, account, httplock.WithLock(core.FailOpen()))(wantNoLease(t))
	wantStatus(t, h, withID(t, "007"), http.StatusNoContent)
}

func TestALeaseHasTheNameAsTypedAndTheTokenThatAllSpellingsShare(t *testing.T) {
	t.Parallel()
	locks := inMemory(t)
	wantStatus(t, httplock.New(locks, account)(during(func(r *http.Request) {
		lease, _ := core.FromContext(r.Context())
		usual := locktest.Inspect(t, locks, "account:7").Holder
		if usual == nil || lease.Name() != "account:007" || lease.Token() != usual.Token || lease.TokenFor("account:007") == 0 {
			t.Errorf("the lease is on %q with the token %d, and account:7 is held by %+v", lease.Name(), lease.Token(), usual)
		}
	})), withID(t, "007"), http.StatusNoContent)
}

// They may be two resources, which a program is free to lock one inside the other.
func TestNestedGuardsMayNameTwoSpellingsButNotOneTwice(t *testing.T) {
	t.Parallel()
	locks := inMemory(t)
	inner := httplock.New(locks, httplock.Prefix("account:", httplock.Header("X-Id")), atOnce)(noContent)
	for ids, want := range map[[2]string]int{
		{"007", "7"}: http.StatusNoContent, {"7", "007"}: http.StatusNoContent, {"07", "007"}: http.StatusNoContent,
		{"007", "007"}: http.StatusInternalServerError,
	} {
		r := withID(t, ids[0])
		r.Header.Set("X-Id", ids[1])
		wantStatus(t, httplock.New(locks, account)(inner), r, want)
	}
}

func TestTheHandlerGetsTheBodyAndFormThatAKeyHasRead(t *testing.T) {
	t.Parallel()
	key := func(r *http.Request) (string, error) {
		body, err := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		err = errors.Join(err, r.ParseForm())
		r.Body = io.NopCloser(bytes.NewReader(body))
		name, _ := account(r)
		return name, err
	}
	r := withID(t, "007")
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	wantStatus(t, httplock.New(inMemory(t), key)(during(func(r *http.Request) {
		if body, err := io.ReadAll(r.Body); string(body) != "a=b" || err != nil || r.PostForm.Get("a") != "b" {
			t.Errorf("got the body %q and the form %v, %v", body, r.PostForm, err)
		}
	})), r, http.StatusNoContent)
}

func TestNewRefusesAKeyThatLetsTheClientNameAnyLock(t *testing.T) {
	t.Parallel()
	locks, fixed := inMemory(t), httplock.Fixed("pages")
	for name, key := range map[string]httplock.KeyFunc{
		"PathValue": id, "Header": httplock.Header("X-Id"), "Host": httplock.Header("Host"),
		"Join": httplock.Join(id, fixed), "nested Join": httplock.Join(httplock.Join(id), fixed),
	} {
		t.Run(name, func(t *testing.T) {
			httplock.New(locks, httplock.Prefix("", key))
			httplock.New(locks, httplock.Join(fixed, key))
			defer func() {
				if err, _ := recover().(error); !errors.Is(err, core.ErrInvalid) || !strings.Contains(err.Error(), "Prefix") {
					t.Errorf("got %v, want ErrInvalid with advice", err)
				}
			}()
			httplock.New(locks, key)
		})
	}
}

// wrapped hides key from New, and applies change to its name.
func wrapped(key httplock.KeyFunc, change func(string) string) httplock.KeyFunc {
	return func(r *http.Request) (string, error) {
		name, err := key(r)
		return change(name), err
	}
}

func TestAFunctionThatLetsTheClientNameAnyLockIsRefusedAndLogged(t *testing.T) {
	log, locks := locktest.CaptureLog(t), inMemory(t)
	for _, key := range []httplock.KeyFunc{
		wrapped(id, strings.Clone),
		wrapped(id, strings.ToLower),
		wrapped(httplock.Join(id, httplock.Fixed("page")), strings.Clone),
		httplock.Join(wrapped(id, strings.Clone), id),
	} {
		for _, text := range []string{"Nightly-Report", "report:1", "007"} {
			wantStatus(t, httplock.New(locks, key)(unreached(t)), withID(t, text), http.StatusInternalServerError)
		}
	}
	log.Want(t, "starts with text that the client chooses")
}

func TestAFunctionWithAPrefixOfItsOwnIsNeverRefused(t *testing.T) {
	t.Parallel()
	locks := inMemory(t)
	for _, key := range []httplock.KeyFunc{
		wrapped(id, func(text string) string { return "page:" + text }),
		wrapped(id, func(text string) string { return "1" + text }),
		wrapped(httplock.Prefix("", id), strings.Clone),
		httplock.Prefix("", wrapped(id, strings.Clone)),
		httplock.Join(httplock.Prefix("", id), id),
	} {
		for _, text := range []string{"p", "page", "page:", "1", "11"} {
			wantStatus(t, httplock.New(locks, key)(noContent), withID(t, text), http.StatusNoContent)
		}
	}
}
