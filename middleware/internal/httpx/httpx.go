// Package httpx has what the HTTP middlewares share.
package httpx

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
)

// RemoveUploads deletes the temporary files of a form that was parsed on a copy
// of the request. net/http does so only for the original.
func RemoveUploads(copied, original *http.Request) {
	if form := copied.MultipartForm; form != nil && form != original.MultipartForm {
		_ = form.RemoveAll() // as net/http does: there is nobody to tell
	}
}

// IsSafe reports whether a method is one that changes nothing.
func IsSafe(method string) bool {
	return method == http.MethodGet || method == http.MethodHead || method == http.MethodOptions || method == http.MethodTrace
}

// Inner is what a middleware learns of those further in, for one request. A nil one learns nothing.
type Inner struct {
	method, target string
	refused        atomic.Bool

	mu       sync.Mutex
	keeps    bool
	leases   []context.Context
	releases []func()
}

type innerKey struct{}

// NewInner returns one for the request r.
func NewInner(r *http.Request) *Inner { return &Inner{method: r.Method, target: r.RequestURI} }

// Context returns the context for the middlewares further in.
func (in *Inner) Context(ctx context.Context) context.Context {
	return context.WithValue(ctx, innerKey{}, in)
}

// InnerOf returns the one for r, or nil. A request that a handler makes in process has that
// handler's context, but does not count, since the handler may have done its own work.
func InnerOf(r *http.Request) *Inner {
	if in, ok := r.Context().Value(innerKey{}).(*Inner); ok && in.method == r.Method && in.target == r.RequestURI {
		return in
	}
	return nil
}

// Refuse notes that a middleware has answered in the handler's place.
func (in *Inner) Refuse() {
	if in != nil {
		in.refused.Store(true)
	}
}

// Refused reports whether one has.
func (in *Inner) Refused() bool { return in.refused.Load() }

// KeepLocks has the locks further in stay until [Inner.ReleaseLocks]. It must come before [Inner.Context].
func (in *Inner) KeepLocks() { in.keeps = true }

// Keep takes over the release of the lease that has the given context, and reports false if it does not.
func (in *Inner) Keep(lease context.Context, release func()) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.keeps {
		in.leases, in.releases = append(in.leases, lease), append(in.releases, release)
	}
	return in.keeps
}

// Leases returns the contexts of those that are kept.
func (in *Inner) Leases() []context.Context {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.Clone(in.leases)
}

// ReleaseLocks releases those that are kept, and keeps no more.
func (in *Inner) ReleaseLocks() {
	in.mu.Lock()
	releases := in.releases
	in.keeps, in.leases, in.releases = false, nil, nil
	in.mu.Unlock()
	for _, release := range releases {
		release()
	}
}
