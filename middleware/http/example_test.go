package httplock_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/queuedlock/qlock/core"
	httplock "github.com/queuedlock/qlock/middleware/http"
)

func closeAccount(w http.ResponseWriter, r *http.Request) {
	_, locked := core.FromContext(r.Context())
	_, _ = fmt.Fprintln(w, "locked:", locked)
}

// call prints h's reply to one request.
func call(h http.Handler, method, path string) {
	rec := httptest.NewRecorder()
	h.ServeHTTP(rec, httptest.NewRequestWithContext(context.Background(), method, path, nil))
	fmt.Print(rec.Code, " ", rec.Body)
}

// whileHeld runs fn while someone else has the lock.
func whileHeld(locks *core.Client, name string, fn func(), opts ...core.Option) {
	if err := locks.Do(context.Background(), name, func(context.Context) error { fn(); return nil }, opts...); err != nil {
		fmt.Println(err)
	}
}

func Example() {
	locks := core.NewInMemory()
	defer locks.Close()
	mux := http.NewServeMux()

	account := httplock.Prefix("account:", httplock.PathValue("id"))
	guard := httplock.New(locks, account)
	mux.Handle("POST /accounts/{id}/close", guard(http.HandlerFunc(closeAccount)))

	call(mux, "POST", "/accounts/7/close")
	// Output: 200 locked: true
}

// A route shares its lock with whatever else uses the same name, such as a job.
func ExampleWithLock() {
	locks := core.NewInMemory()
	defer locks.Close()
	account := httplock.Prefix("account:", httplock.PathValue("id"))

	guard := httplock.New(locks, account, httplock.WithLock(
		core.WithWait(0),
		core.WithTTL(30*time.Second),
	))

	mux := http.NewServeMux()
	mux.Handle("POST /accounts/{id}/close", guard(http.HandlerFunc(closeAccount)))
	whileHeld(locks, "account:7", func() {
		call(mux, "POST", "/accounts/7/close")
		call(mux, "POST", "/accounts/8/close")
	})
	// Output:
	// 429 {"type":"about:blank","title":"Too Many Requests","status":429,"detail":"the resource is busy; the request was not carried out"}
	// 200 locked: true
}

func ExampleJoin() {
	key := httplock.Join(httplock.Fixed("order"), httplock.Header("X-Tenant"), httplock.PathValue("id"))

	r := httptest.NewRequestWithContext(context.Background(), "POST", "/orders/7", nil)
	r.Header.Set("X-Tenant", "eu:acme")
	r.SetPathValue("id", "7")
	fmt.Println(key(r))
	// Output: order:eu\:acme:7 <nil>
}

func ExampleWithSharedReads() {
	locks := core.NewInMemory()
	defer locks.Close()

	guard := httplock.New(locks, httplock.Fixed("catalogue"), httplock.WithSharedReads())

	whileHeld(locks, "catalogue", func() { call(guard(http.HandlerFunc(closeAccount)), "GET", "/") }, core.Shared())
	// Output: 200 locked: true
}

func ExampleWithErrorHandler() {
	locks := core.NewInMemory()
	defer locks.Close()

	conflict := httplock.WithErrorHandler(func(w http.ResponseWriter, _ *http.Request, status int, _ error) {
		if status == http.StatusTooManyRequests {
			status = http.StatusConflict
		}
		http.Error(w, http.StatusText(status), status)
	})

	guard := httplock.New(locks, httplock.Fixed("reindex"), conflict, httplock.WithLock(core.WithWait(0)))
	whileHeld(locks, "reindex", func() { call(guard(http.HandlerFunc(closeAccount)), "POST", "/") })
	// Output: 409 Conflict
}
