package httplock

import (
	"encoding/json"
	"errors"
	"math"
	"net/http"
	"strconv"

	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/middleware/internal/httpx"
)

// interruptedError is the end of a lease, or the stall of a body, under a
// handler that had started.
type interruptedError struct{ error }

func (e interruptedError) Unwrap() error { return e.error }

// refuse answers a request that did not get its lock.
func (g *guard) refuse(w http.ResponseWriter, r *http.Request, err error) {
	status, after := http.StatusServiceUnavailable, g.retryAfter
	busy, isBusy := errors.AsType[*core.BusyError](err)
	if isBusy {
		after = max(after, busy.RetryAfter)
	}
	switch {
	case errors.Is(err, core.ErrInvalid), errors.Is(err, core.ErrDeadlock):
		g.fail(w, r, http.StatusInternalServerError, err)
		return
	case isBusy && !isOnlyQuarantine(busy):
		status = http.StatusTooManyRequests
	}
	w.Header().Set("Retry-After", strconv.FormatFloat(math.Ceil(after.Seconds()), 'f', 0, 64))
	g.fail(w, r, status, err)
}

// isOnlyQuarantine reports whether the store's quarantine is all that is known to have kept a
// request out. A holder proves more only if it fills the lock by itself.
func isOnlyQuarantine(busy *core.BusyError) bool {
	filled := busy.Holder != nil && busy.Holder.Weight == busy.Holder.Limit
	return busy.Quarantined && !busy.Paused && !filled
}

// fail answers in the handler's place.
func (g *guard) fail(w http.ResponseWriter, r *http.Request, status int, err error) {
	if status == http.StatusInternalServerError {
		g.locks.Logger().Error("httplock is misconfigured", zap.String("route", r.Pattern), zap.Error(err))
	}
	if _, started := errors.AsType[interruptedError](err); !started {
		httpx.InnerOf(r).Refuse()
	}
	watched, answered := watch(w, func() {})
	g.onError(watched, r, status, err)
	if !answered.Load() {
		w.WriteHeader(status)
	}
}

// problem is the body that RFC 9457 describes.
type problem struct {
	Type   string `json:"type"`
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
}

func writeProblem(w http.ResponseWriter, _ *http.Request, status int, err error) {
	h := w.Header()
	h.Del("Content-Length")
	h.Set("Content-Type", "application/problem+json")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	body := problem{Type: "about:blank", Title: http.StatusText(status), Status: status, Detail: detail(status, err)}
	_ = json.NewEncoder(w).Encode(body) // fails only if the client has gone
}

// detail quotes no error but a keyError: the others can tell of the holder, of
// the store or of the application.
func detail(status int, err error) string {
	if fault, ok := errors.AsType[keyError](err); ok {
		return string(fault)
	}
	if _, ok := errors.AsType[interruptedError](err); ok {
		return "the request was interrupted, and may have been carried out in part"
	}
	switch status {
	case http.StatusBadRequest:
		return "the request lacks what is needed to reserve its resource"
	case http.StatusRequestTimeout:
		return "the request's body stopped arriving; the request was not carried out"
	case http.StatusTooManyRequests:
		return "the resource is busy; the request was not carried out"
	default:
		return "the resource could not be reserved; the request was not carried out"
	}
}
