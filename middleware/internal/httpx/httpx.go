// Package httpx has what the HTTP middlewares share.
package httpx

import (
	"context"
	"net/http"
	"sync/atomic"
)

// RemoveUploads deletes the temporary files of a form that was parsed on a copy
// of the request. net/http does so only for the original.
func RemoveUploads(copied, original *http.Request) {
	if form := copied.MultipartForm; form != nil && form != original.MultipartForm {
		_ = form.RemoveAll() // as net/http does: there is nobody to tell
	}
}

// Refusal learns whether a middleware further in has answered a request in its handler's place.
type Refusal struct {
	method, target string
	noted          atomic.Bool
}

type refusalKey struct{}

// WatchRefusal returns a context for the request r.
func WatchRefusal(ctx context.Context, r *http.Request) (context.Context, *Refusal) {
	refusal := &Refusal{method: r.Method, target: r.RequestURI}
	return context.WithValue(ctx, refusalKey{}, refusal), refusal
}

// Refuse notes that r's handler has not run. A request that a handler makes in process has that
// handler's context, but does not count, since the handler may have done its own work.
func Refuse(r *http.Request) {
	if refusal, ok := r.Context().Value(refusalKey{}).(*Refusal); ok && refusal.method == r.Method && refusal.target == r.RequestURI {
		refusal.noted.Store(true)
	}
}

// Noted reports whether the request was refused.
func (r *Refusal) Noted() bool { return r.noted.Load() }
