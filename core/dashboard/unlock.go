package dashboard

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/report"
)

var errChangedHands = errors.New("the lock has changed hands since you looked")

// askToEvict adds to p the question about its holders, or about the one that query names.
// The link here carries the last token that its page had seen. So going back after an
// eviction finds those holders gone, and does not offer to evict their successors.
func (h *handler) askToEvict(ctx context.Context, p *page, query url.Values) *page {
	var first, last int64 = 0, math.MaxInt64
	switch {
	case query.Has("holder"):
		first, _ = strconv.ParseInt(query.Get("holder"), 10, 64) // no holder has 0
		last = first
	case query.Has("seen"):
		last, _ = strconv.ParseInt(query.Get("seen"), 10, 64)
	case p.Lock.Holder == nil:
		return p
	}
	one, err := report.FindHolder(ctx, h.locks, p.Name, first, last)
	switch {
	case err != nil:
		return p.failed(err)
	case one.Holder == nil || p.Lock.Holder == nil:
		return p.changedHands(query)
	case !query.Has("holder"):
		one = p.Lock.Lock
	}
	if err := p.Lock.SelectHolders(ctx, h.locks, &one, time.Now().Add(readTimeout)); err != nil {
		return p.failed(err)
	}
	if one.Holding == 0 {
		return h.lockPage(ctx, url.Values{"lock": {p.Name}}).changedHands(query)
	}
	p.Confirming = &one
	return p
}

// changedHands says on a lock's page that there is nobody left to evict.
func (p *page) changedHands(query url.Values) *page {
	switch {
	case p.Problem != nil:
	case wantsJSON(query):
		p.failed(errChangedHands)
	default:
		p.status, p.Notice = http.StatusConflict, "The holder that you chose no longer holds this lock. This is the lock as it is now."
	}
	return p
}

func (h *handler) unlock(ctx context.Context, w http.ResponseWriter, r *http.Request) {
	if err := h.origins.Check(r); err != nil {
		http.Error(w, "The dashboard refuses cross-origin requests.", http.StatusForbidden)
		return
	}
	query := r.URL.Query()
	name := query.Get("lock")
	evicted, err := h.evict(ctx, name, query)
	fromPage := query.Has("last") && !wantsJSON(query) // so a person reads the reply
	switch {
	case errors.Is(err, errChangedHands):
		h.lockPage(ctx, url.Values{"lock": {name}}).changedHands(query).write(w, query)
	case fromPage && report.IsUnanswered(err):
		redirect(w, name, unknown)
	case err != nil:
		p := h.newPage()
		p.Name, p.Final = name, true
		if p.failed(err); report.IsUnanswered(err) {
			p.Problem.Error += " " + report.UnknownOutcome
		}
		p.write(w, query)
	case fromPage:
		redirect(w, name, strconv.Itoa(evicted))
	default:
		redirect(w, name, "")
	}
}

const (
	// outcomeKey names the outcome of an eviction, which is a number of holders or unknown. Anyone can
	// make a link, so it counts only if both the query and a cookie have it.
	outcomeKey = "evicted"
	unknown    = "unknown"
)

func outcomeCookie(outcome string, maxAge int) *http.Cookie {
	return &http.Cookie{Name: "qlock_" + outcomeKey, Value: outcome, MaxAge: maxAge, HttpOnly: true, SameSite: http.SameSiteStrictMode}
}

// redirect leads to a lock's page, which tells of the outcome unless that is empty.
func redirect(w http.ResponseWriter, name, outcome string) {
	const secondsToArrive = 30
	location := "?lock=" + url.QueryEscape(name) // http.Redirect would resolve this against a path that may have been stripped
	if outcome != "" {
		location += "&" + outcomeKey + "=" + outcome
		http.SetCookie(w, outcomeCookie(outcome, secondsToArrive))
	}
	w.Header().Set("Location", location)
	w.WriteHeader(http.StatusSeeOther)
}

// withOutcome tells once of the eviction that has led to the page, if one has.
func (p *page) withOutcome(w http.ResponseWriter, r *http.Request) *page {
	gone := outcomeCookie("", -1)
	cookie, err := r.Cookie(gone.Name)
	if err != nil || cookie.Value != r.URL.Query().Get(outcomeKey) {
		return p
	}
	http.SetCookie(w, gone)
	if n, err := strconv.Atoi(cookie.Value); err == nil {
		p.Notice = "Evicted " + report.Count(n, "holder") + "."
	} else {
		p.Notice = report.UnknownOutcome + " This page shows the lock as it is, once the store answers."
	}
	return p
}

func (h *handler) evict(ctx context.Context, name string, query url.Values) (holders int, _ error) {
	which, err := h.selection(ctx, name, query)
	if err != nil || which == (core.Selection{}) {
		return 0, err
	}
	removed, err := h.locks.Evict(ctx, name, which)
	if err == nil && removed.Holders == 0 {
		return 0, errChangedHands
	}
	return removed.Holders, err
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
