package dashboard

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/report"
)

const (
	// maxRows bounds the locks in a list, and the holders and waiters of a lock.
	maxRows = 100
	// patience is how long Redis may take before the page calls it unavailable.
	patience = 3 * time.Second
)

// Option configures the dashboard.
type Option func(*handler)

// WithUnlock adds a button that evicts a lock's holders, as
// [core.Client.ForceUnlock] does. Cross-origin requests for that are refused. By
// default the dashboard is read-only.
func WithUnlock() Option { return func(h *handler) { h.unlockable = true } }

type handler struct {
	locks      *core.Client
	scanner    *scanner
	unlockable bool
	origins    http.CrossOriginProtection
}

// New returns the dashboard of locks. It does no I/O, and panics on a nil argument.
func New(locks *core.Client, opts ...Option) http.Handler {
	if locks == nil {
		panic("dashboard: the client is nil")
	}
	h := &handler{locks: locks, scanner: newScanner(locks)}
	for _, opt := range opts {
		if opt == nil {
			panic("dashboard: an option is nil")
		}
		opt(h)
	}
	return h
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	setSafetyHeaders(w.Header())
	ctx, cancel := context.WithTimeout(r.Context(), patience)
	defer cancel()
	query := r.URL.Query()
	switch {
	case r.Method == http.MethodPost && h.unlockable:
		h.unlock(ctx, w, r)
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		w.Header().Set("Allow", "GET, HEAD")
		if h.unlockable {
			w.Header().Set("Allow", "GET, HEAD, POST")
		}
		http.Error(w, "The dashboard does not allow this method.", http.StatusMethodNotAllowed)
	case query.Has("lock"):
		h.lockPage(ctx, query).write(w, query)
	default:
		h.listPage(ctx, strings.TrimSpace(query.Get("q"))).write(w, query)
	}
}

func (h *handler) listPage(ctx context.Context, search string) *page {
	p := h.newPage()
	p.Search = search
	// A scan cannot tell a hung Redis from one with many other keys, so each view
	// asks about one name. That also finds a lock by its whole name at once.
	info, err := h.locks.Inspect(ctx, cmp.Or(search, "dashboard"))
	if err != nil && statusOf(err) != http.StatusInternalServerError {
		return p.failed(err)
	}
	list, err := h.scanner.list(ctx, search)
	if err != nil {
		return p.failed(err)
	}
	if exact := report.NewLock(info); search != "" && exact.Status != report.Free {
		list.lead(exact)
	}
	p.List = &list
	return p
}

func (h *handler) lockPage(ctx context.Context, query url.Values) *page {
	p := h.newPage()
	p.Name = query.Get("lock")
	detail, err := report.Describe(ctx, h.locks, p.Name, maxRows)
	if err != nil {
		return p.failed(err)
	}
	p.Lock = &detail
	p.Confirming = h.unlockable && query.Has("confirm") && detail.Holder != nil
	return p
}

func (h *handler) newPage() *page {
	return &page{Prefix: h.locks.Prefix(), Unlockable: h.unlockable, status: http.StatusOK}
}

var errChangedHands = errors.New("the lock has changed hands since you looked")

func (h *handler) unlock(ctx context.Context, w http.ResponseWriter, r *http.Request) {
	if err := h.origins.Check(r); err != nil {
		http.Error(w, "The dashboard refuses cross-origin requests.", http.StatusForbidden)
		return
	}
	query := r.URL.Query()
	name := query.Get("lock")
	// The token is that of the holder whom the person saw.
	info, err := h.locks.Inspect(ctx, name)
	if err == nil && strconv.FormatInt(report.NewLock(info).Token(), 10) != query.Get("token") {
		err = errChangedHands
	}
	if err == nil {
		_, err = h.locks.ForceUnlock(ctx, name)
	}
	if err != nil {
		p := h.newPage()
		p.Name, p.Final = name, true
		p.failed(err).write(w, query)
		return
	}
	// http.Redirect would resolve this against a path that may have been stripped.
	w.Header().Set("Location", "?lock="+url.QueryEscape(name))
	w.WriteHeader(http.StatusSeeOther)
}

func statusOf(err error) int {
	switch {
	case errors.Is(err, errChangedHands):
		return http.StatusConflict
	case errors.Is(err, core.ErrInvalid):
		return http.StatusBadRequest
	case errors.Is(err, core.ErrUnavailable), errors.Is(err, core.ErrClosed),
		errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		return http.StatusServiceUnavailable
	default:
		return http.StatusInternalServerError
	}
}
