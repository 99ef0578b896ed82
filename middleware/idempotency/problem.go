package idempotency

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"time"
)

// problemError is a reply of the middleware's own, in the form of RFC 9457. None has any
// text from the request.
type problemError struct {
	Type   string `json:"type"`
	Status int    `json:"status"`
	Code   string `json:"code"`
	Title  string `json:"title"`
	Detail string `json:"detail"`

	retryAfter time.Duration // zero if a retry would not help
}

func (p *problemError) Error() string { return p.Title }

// problemTypes starts the URI of each type of problem.
const problemTypes = "https://github.com/queuedlock/qlock/blob/main/docs/idempotency.md#"

func problem(status int, code, title, detail string) *problemError {
	return &problemError{Type: problemTypes + code, Status: status, Code: code, Title: title, Detail: detail}
}

// retryIn returns a copy that asks for a retry after d, and at least a second.
func (p *problemError) retryIn(d time.Duration) *problemError {
	later := *p
	later.retryAfter = max(d, time.Second)
	return &later
}

var (
	errNoKey = problem(http.StatusBadRequest, "key_missing", "Idempotency-Key is missing",
		"This operation needs an Idempotency-Key header.")
	errBadKey = problem(http.StatusBadRequest, "key_invalid", "Idempotency-Key is invalid",
		"Send one key of 1 to 255 printable ASCII characters. Quote it if it has a space, a comma or a quotation mark.")
	errNoScope = problem(http.StatusBadRequest, "scope_missing", "The request's sender is unknown",
		"The server cannot tell whose Idempotency-Key this is.")
	errBadBody = problem(http.StatusBadRequest, "body_unreadable", "The body could not be read",
		"The request was not carried out.")
	errMismatch = problem(http.StatusUnprocessableEntity, "key_reused", "Idempotency-Key is already used",
		"This key was used with another method, host, URL or body.")
	errInProgress = problem(http.StatusConflict, "in_progress", "A request is outstanding for this Idempotency-Key",
		"The first request with this key has not finished. Try again with the same key.").retryIn(time.Second)
	errUnknown = problem(http.StatusInternalServerError, "outcome_unknown", "The outcome of this request is unknown",
		"The first request with this key was interrupted, and may have taken effect. It is not run again.")
	errUnavailable = problem(http.StatusServiceUnavailable, "unavailable", "The request cannot be checked for duplicates",
		"It was not carried out this time. Try again with the same key.").retryIn(time.Second)
	errUnconfirmed = problem(http.StatusServiceUnavailable, "not_confirmed", "The request's transaction was not confirmed",
		"It was carried out wholly or not at all. Try again with the same key.").retryIn(time.Second)
)

func errTooLarge(limit int64) *problemError {
	return problem(http.StatusRequestEntityTooLarge, "body_too_large", "The body is too large",
		fmt.Sprintf("This request may have %d bytes.", limit))
}

func errNotKept(status int) *problemError {
	return problem(http.StatusInternalServerError, "reply_not_stored", "The reply was too large to store",
		fmt.Sprintf("The first request with this key was carried out, with status %d. It is not run again.", status))
}

func (p *problemError) write(w http.ResponseWriter) {
	if p.retryAfter > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(p.retryAfter.Seconds()))))
	}
	w.Header().Set("Content-Type", "application/problem+json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(p.Status)
	_ = json.NewEncoder(w).Encode(p) // the client may have left
}
