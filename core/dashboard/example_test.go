package dashboard_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/dashboard"
)

func Example() {
	locks := core.NewInMemory()
	defer locks.Close()
	requireAdmin := func(next http.Handler) http.Handler { return next } // your own login

	mux := http.NewServeMux()
	mux.Handle("/admin/locks", requireAdmin(dashboard.New(locks, dashboard.WithUnlock())))

	reply := httptest.NewRecorder()
	mux.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/admin/locks", nil))
	fmt.Println(reply.Code, reply.Header().Get("Content-Type"))
	// Output: 200 text/html; charset=utf-8
}
