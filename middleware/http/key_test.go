package httplock_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/queuedlock/qlock/core"
	httplock "github.com/queuedlock/qlock/middleware/http"
)

func unlocked(*http.Request) (string, error) { return "", nil }

func TestEachKeyTakesTheLockThatIsDocumented(t *testing.T) {
	t.Parallel()
	locks := newLocks(t)
	for name, key := range map[string]httplock.KeyFunc{
		"POST /accounts/{id}": httplock.Route(),
		"7":                   httplock.PathValue("id"),
		`a:b\`:                httplock.Header("x-tenant"),
		"example.com":         httplock.Header("host"),
		"reindex":             httplock.Fixed("reindex"),
		"account:7":           httplock.Prefix("account:", httplock.PathValue("id")),
		`a\:b\\:7`:            httplock.Join(httplock.Header("X-Tenant"), httplock.PathValue("id")),
	} {
		mux := http.NewServeMux()
		guard := httplock.New(locks, httplock.Prefix("", key))
		mux.Handle("POST /accounts/{id}", guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if _, err := locks.TryAcquire(t.Context(), name); !errors.Is(err, core.ErrBusy) {
				t.Errorf("%s is not held: %v", name, err)
			}
			noContent(w, r)
		})))
		req, rec := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/accounts/7", nil), httptest.NewRecorder()
		req.Header.Set("X-Tenant", `a:b\`)
		if mux.ServeHTTP(rec, req); rec.Code != http.StatusNoContent {
			t.Errorf("%s: got %d %s", name, rec.Code, rec.Body)
		}
	}
}

func TestRouteOutsideARouterIsTheServersFault(t *testing.T) {
	t.Parallel()
	post(t, serve(t, httplock.New(newLocks(t), httplock.Route())(unreached(t)))).wantProblem(t, http.StatusInternalServerError, "")
}

func TestJoinNeverGivesOneNameToDifferentParts(t *testing.T) {
	t.Parallel()
	seen := map[string][]string{}
	rapid.Check(t, func(t *rapid.T) {
		for range 100 {
			parts := rapid.SliceOfN(rapid.StringOfN(rapid.SampledFrom([]rune(`a:\`)), 1, 3, -1), 1, 3).Draw(t, "parts")
			var keys []httplock.KeyFunc
			for _, part := range parts {
				keys = append(keys, httplock.Fixed(part))
			}
			name, err := httplock.Join(keys...)(nil)
			if other, ok := seen[name]; err != nil || ok && !slices.Equal(other, parts) {
				t.Fatalf("%q and %q both give %q, error %v", parts, other, name, err)
			}
			seen[name] = parts
		}
	})
}

func TestABadKeyIs400AndSaysWhyWithoutQuotingAnyone(t *testing.T) {
	t.Parallel()
	locks := newLocks(t)
	for want, key := range map[string]httplock.KeyFunc{
		"the path has no value for {id}":                           httplock.Prefix("account:", httplock.PathValue("id")),
		"the X-Tenant header is missing":                           httplock.Join(unlocked, httplock.Header("X-Tenant")),
		"the key of this request is too long":                      httplock.Prefix("x", httplock.Fixed(strings.Repeat("x", core.MaxNameLen))),
		"the request lacks what is needed to reserve its resource": func(*http.Request) (string, error) { return "", errors.New("secret") },
	} {
		if got := post(t, serve(t, httplock.New(locks, key)(unreached(t)))).wantProblem(t, http.StatusBadRequest, ""); got != want {
			t.Errorf("got detail %q, want %q", got, want)
		}
	}
}

func TestAnEmptyNameRunsUnlocked(t *testing.T) {
	t.Parallel()
	locks := newLocks(t)
	for _, key := range []httplock.KeyFunc{unlocked, httplock.Prefix("a", unlocked), httplock.Join(httplock.Fixed("a"), unlocked)} {
		post(t, serve(t, httplock.New(locks, key)(wantNoLease(t)))).want(t, http.StatusNoContent)
	}
}

func wantNoLease(t *testing.T) http.Handler {
	t.Helper()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, ok := core.FromContext(r.Context()); ok {
			t.Error("the request has a lease")
		}
		noContent(w, r)
	})
}
