package recipes

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/go-chi/chi/v5"

	"github.com/queuedlock/qlock/core"
	httplock "github.com/queuedlock/qlock/middleware/http"
)

func TestKeysWorkOnChi(t *testing.T) {
	locks := core.NewInMemory()
	defer locks.Close()
	for want, key := range map[string]httplock.KeyFunc{"account:7": httplock.Prefix("account:", httplock.PathValue("id")), "/v1/accounts/{id}/close": httplock.Route()} {
		guard, held := httplock.New(locks, key), ""
		closeAccount := func(_ http.ResponseWriter, r *http.Request) {
			lease, _ := core.FromContext(r.Context())
			held = lease.Name()
		}

		router := chi.NewRouter()
		router.With(guard).Post("/accounts/{id}/close", closeAccount)

		top := chi.NewRouter()
		top.Mount("/v1", router)
		top.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/v1/accounts/7/close", nil))
		if held != want {
			t.Errorf("the handler held %q, want %q", held, want)
		}
	}
}
