package dashboard

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/report"
)

var errChangedHands = errors.New("the lock has changed hands since you looked")

// askToEvict adds the question about the holders on the page, or about the one
// that query names.
func (p *page) askToEvict(query url.Values) {
	if !query.Has("holder") {
		if p.Lock.Holder != nil {
			p.Confirming = &p.Lock.Lock
		}
		return
	}
	token, _ := strconv.ParseInt(query.Get("holder"), 10, 64) // no holder has 0
	if only, found := p.Lock.OnlyHolder(token); found {
		p.Confirming = &only
		return
	}
	p.Lock, p.Final = nil, true
	p.failed(errChangedHands)
}

func (h *handler) unlock(ctx context.Context, w http.ResponseWriter, r *http.Request) {
	if err := h.origins.Check(r); err != nil {
		http.Error(w, "The dashboard refuses cross-origin requests.", http.StatusForbidden)
		return
	}
	query := r.URL.Query()
	name := query.Get("lock")
	if err := h.evict(ctx, name, query); err != nil {
		p := h.newPage()
		p.Name, p.Final = name, true
		p.failed(err).write(w, query)
		return
	}
	// http.Redirect would resolve this against a path that may have been stripped.
	w.Header().Set("Location", "?lock="+url.QueryEscape(name))
	w.WriteHeader(http.StatusSeeOther)
}

func (h *handler) evict(ctx context.Context, name string, query url.Values) error {
	which, err := h.selection(ctx, name, query)
	if err != nil || which == (core.Selection{}) {
		return err
	}
	removed, err := h.locks.Evict(ctx, name, which)
	if err == nil && removed.Holders == 0 {
		return errChangedHands
	}
	return err
}

// selection returns the holders that a POST is about. The page sends the range of
// tokens that it showed. A request with only "token" means all present holders,
// provided that the lock's summary still names that one.
func (h *handler) selection(ctx context.Context, name string, query url.Values) (core.Selection, error) {
	if query.Has("last") {
		first, badFirst := strconv.ParseInt(query.Get("first"), 10, 64)
		last, badLast := strconv.ParseInt(query.Get("last"), 10, 64)
		if badFirst != nil || badLast != nil {
			return core.Selection{}, fmt.Errorf("%w: first and last must be tokens", core.ErrInvalid)
		}
		return core.Selection{FirstToken: first, LastToken: last}, nil
	}
	info, err := h.locks.Inspect(ctx, name)
	switch {
	case err != nil:
		return core.Selection{}, err
	case strconv.FormatInt(report.NewLock(info).Token(), 10) != query.Get("token"):
		return core.Selection{}, errChangedHands
	case info.Holders == 0:
		return core.Selection{}, nil
	}
	return core.Selection{LastToken: info.LastToken}, nil
}
