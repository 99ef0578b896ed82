package dashboard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/report"
)

const (
	// maxRows bounds the locks in a list, and the holders and waiters on a lock's page.
	maxRows = 100
	// storeTimeout is how long the store may take before the page calls it unavailable.
	storeTimeout = 3 * time.Second
	// readTimeout is how much of that a page may spend on a long line.
	readTimeout = 2 * time.Second
)

// Option configures the dashboard.
type Option func(*handler)

// WithUnlock adds buttons that evict the holders on a lock's page, or one of them,
// as [core.Client.Evict] does. Cross-origin requests for that are refused. By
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
	ctx, cancel := context.WithTimeout(r.Context(), storeTimeout)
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
		h.lockPage(ctx, query).withOutcome(w, r).write(w, query)
	default:
		h.listPage(ctx, strings.TrimSpace(query.Get("q"))).write(w, query)
	}
}

func (h *handler) listPage(ctx context.Context, search string) *page {
	p := h.newPage()
	p.Search = search
	// A scan cannot tell a hung store from one with many other keys, so each view
	// asks about one name. That also finds a lock by its whole name at once.
	exact, err := report.Read(ctx, h.locks, cmp.Or(search, "dashboard"))
	if err != nil && statusOf(err) != http.StatusInternalServerError {
		return p.failed(err)
	}
	found := err == nil && search != "" && !exact.IsIdle()
	list, err := h.scanner.list(ctx, search)
	if err != nil {
		return p.failed(err)
	}
	if found {
		list.Lead(exact)
	}
	if search != "" {
		where, err := report.Locate(ctx, h.locks, search)
		if err != nil {
			return p.failed(err)
		}
		list.Add(where)
	}
	list.Locks = list.Locks[:min(len(list.Locks), maxRows)]
	list.NoteQuarantine(exact)
	p.List = &list
	return p
}

func (h *handler) lockPage(ctx context.Context, query url.Values) *page {
	p := h.newPage()
	p.Name, p.Filter = query.Get("lock"), strings.TrimSpace(query.Get("q"))
	number, err := strconv.ParseUint(cmp.Or(query.Get("page"), "1"), 10, 24)
	if err != nil || number == 0 {
		return p.failed(fmt.Errorf("%w: page must be a number from 1", core.ErrInvalid))
	}
	p.Number = int(number)
	window := report.Window{Words: report.NewWords(p.Filter), Skip: (p.Number - 1) * maxRows, Limit: maxRows, Until: time.Now().Add(readTimeout)}
	detail, err := report.Describe(ctx, h.locks, p.Name, maxRows)
	if err == nil && p.IsPartial() {
		err = detail.Select(ctx, h.locks, window)
	}
	if err == nil && p.Filter != "" && !detail.Cut && len(detail.Holders)+len(detail.Line) == 0 {
		var standing report.Standing
		if standing, err = detail.StandingOutside(ctx, h.locks, p.Filter); standing.IsKnown() {
			p.Standing = standing.Said
		}
	}
	if err != nil {
		return p.failed(err)
	}
	p.Lock = &detail
	if h.unlockable && query.Has("confirm") {
		return h.askToEvict(ctx, p, query)
	}
	return p
}

func (h *handler) newPage() *page {
	return &page{Prefix: h.locks.Prefix(), Unlockable: h.unlockable, status: http.StatusOK}
}

func statusOf(err error) int {
	switch {
	case errors.Is(err, errChangedHands):
		return http.StatusConflict
	case errors.Is(err, core.ErrInvalid):
		return http.StatusBadRequest
	case report.IsUnusable(err), errors.Is(err, core.ErrClosed),
		errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		return http.StatusServiceUnavailable
	default:
		return http.StatusInternalServerError
	}
}
