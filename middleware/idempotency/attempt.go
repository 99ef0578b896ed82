package idempotency

import (
	"context"
	"crypto/rand"
	"net/http"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/middleware/internal/httpx"
)

// attempt is one run of the handler. It owns its lease, which is nil in a transaction that needs none.
type attempt struct {
	guard   *guard
	request request
	lease   *core.Lease
	ctx     context.Context // has the request's values, and never ends
	// before is the record that it found, and own the one that it puts in its place.
	before, own record
}

func (g *guard) newAttempt(r request, lease *core.Lease, before record) *attempt {
	return &attempt{
		guard: g, request: r, lease: lease, ctx: context.WithoutCancel(r.Context()),
		before: before, own: record{state: started, attempt: rand.Text(), fingerprint: r.fingerprint},
	}
}

// run returns an error only if it has written nothing.
func (a *attempt) run(w http.ResponseWriter, next http.Handler) error {
	current, err := a.guard.records.swap(a.ctx, a.request.id, a.own, a.before)
	ctx, stop := handlerContext(a.request.Context(), a.lease)
	defer stop()
	switch {
	case err != nil:
		go a.abandon() // the server hangs, so the client should not wait for this too
		return err
	case current.head() != a.own.head():
		a.release()
		return answer(w, a.request, current)
	case ctx.Err() != nil:
		go a.abandon()
		return context.Cause(ctx)
	}

	recorder := newRecorder(w, a.guard.config.maxReply)
	if finished := a.callHandler(ctx, recorder, next); !finished && !recorder.passing {
		return errUnknown
	}
	recorder.send()
	return nil
}

// callHandler stores the outcome even if the handler panics. It reports whether the handler
// is known to have finished its work.
func (a *attempt) callHandler(ctx context.Context, r *recorder, next http.Handler) (finished bool) {
	outcome := a.own.in(unknown)
	defer func() {
		if !finished {
			a.guard.log.Warn("a request's handler panicked or lost its lock, and its outcome is unknown", zap.String("id", a.request.id))
		}
		a.finish(outcome)
	}()
	inner := httpx.NewInner(a.request.Request)
	if call(ctx, inner, next, r, a.request.Request); inner.Refused() {
		r.WriteHeader(http.StatusOK)
		outcome = a.undone()
		return true
	}
	// A handler whose context was cancelled may have stopped anywhere. Only a success
	// that it has stated shows that it did not.
	if a.hasLostALock(ctx) && (r.status == 0 || r.status >= http.StatusBadRequest) {
		return false
	}
	outcome = a.outcomeOf(r)
	return true
}

// call runs the handler with ctx, and with a request whose reply can be replayed.
func call(ctx context.Context, inner *httpx.Inner, next http.Handler, w http.ResponseWriter, r *http.Request) {
	handled := r.WithContext(inner.Context(ctx))
	handled.Header = withReplayableEncoding(handled.Header)
	defer httpx.RemoveUploads(handled, r)
	next.ServeHTTP(w, handled)
}

// hasLostALock also asks the lease, since the handler's context ends a moment after that.
func (a *attempt) hasLostALock(ctx context.Context) bool {
	return ctx.Err() != nil || a.lease.Context().Err() != nil
}

// outcomeOf returns the record for a handler that has finished.
func (a *attempt) outcomeOf(r *recorder) record {
	if r.WriteHeader(http.StatusOK); a.guard.leavesKeyFree(r) {
		return a.undone()
	}
	outcome := a.own.in(oversized)
	outcome.reply.status = r.status
	if whole, size := r.reply(); size <= r.limit && (a.guard.table == nil || a.guard.table.Fits(size)) {
		outcome.state, outcome.reply = done, whole
	}
	return outcome
}

// leavesKeyFree reports whether a reply is not to be stored. One that tells the client to send the
// same request later never is, since a replay would make that pointless.
func (g *guard) leavesKeyFree(r *recorder) bool {
	asksForRetry := r.status == http.StatusTooManyRequests || r.status == http.StatusServiceUnavailable && r.written.Get("Retry-After") != ""
	return asksForRetry || !g.config.stores(r.status)
}

// undone returns the record for an attempt that has changed nothing.
func (a *attempt) undone() record {
	if a.before.state == unknown { // an earlier attempt still may have
		return a.own.in(unknown)
	}
	return a.own.in(free)
}

func (a *attempt) release() {
	if a.lease != nil {
		_ = a.lease.Release(a.ctx) // one that cannot be released expires
	}
}

// abandon undoes a first write that may have landed, or may yet, for a handler that never ran.
func (a *attempt) abandon() { a.store(a.undone(), a.before, func() {}) }

// finish returns after the first try to store the outcome. The client gets its reply even
// if that failed.
func (a *attempt) finish(outcome record) {
	tried := make(chan struct{})
	go a.store(outcome, record{}, sync.OnceFunc(func() { close(tried) }))
	<-tried
}

// store replaces the attempt's own record, or also, with outcome. It keeps the lock until
// then, so that duplicates go on waiting. It calls tried after each failure, and at its end.
func (a *attempt) store(outcome, also record, tried func()) {
	defer tried()
	defer a.release()
	for start := time.Now(); ; {
		_, err := a.guard.records.swap(a.ctx, a.request.id, outcome, a.own, a.own.in(unknown), also)
		if err == nil {
			return
		}
		tried()
		select {
		case <-time.After(retryGap):
			if time.Since(start) < a.guard.config.finishFor {
				continue
			}
		case <-a.guard.locks.Done():
		}
		if outcome.state == done { // its size may be what the server does not take
			outcome.state, outcome.reply = oversized, reply{status: outcome.reply.status}
			a.guard.log.Error("could not store a reply, so a repeat does not get it", zap.String("id", a.request.id), zap.Error(err))
			continue
		}
		a.guard.log.Error("could not store a request's outcome, so a repeat is told that it is unknown", zap.String("id", a.request.id), zap.Error(err))
		return
	}
}
