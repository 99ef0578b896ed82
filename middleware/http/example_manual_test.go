package httplock_test

import (
	"net/http"

	"github.com/queuedlock/qlock/core"
	httplock "github.com/queuedlock/qlock/middleware/http"
)

func addRoutes(mux *http.ServeMux, locks *core.Client, closeAccount http.HandlerFunc) {
	account := httplock.Prefix("account:", httplock.PathValue("id"))
	guard := httplock.New(locks, account)
	mux.Handle("POST /accounts/{id}/close", guard(closeAccount))
}

var _ = addRoutes // the manual quotes it
