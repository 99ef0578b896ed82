package core

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/queuedlock/qlock/internal/lockopt"
	"github.com/queuedlock/qlock/internal/session"
)

// Lease is a hold on a lock, or on several after [Client.AcquireAll] or [WithAlso]. Its
// methods are safe for concurrent use.
type Lease struct {
	ctx  context.Context // the lease's lifetime
	stop context.CancelCauseFunc
	// work, if there is one, also ends with the caller's context.
	work     context.Context
	stopWork context.CancelCauseFunc
	// outer is the lease that the caller's context already carried.
	outer *Lease
	main  string // the lease's name
	// tokenLock, unless it is empty, is the lock whose token the lease has in place of main's.
	tokenLock string
	aliases   []string // its locks that it has only as other spellings of a name
	unused    bool     // the call failed before it had all its locks

	// ending says that its contexts are cancelled, and its requests are being ended.
	ending atomic.Bool

	mu       sync.Mutex
	all      []hold          // only ever appended to
	byName   map[string]hold // all but the first
	halfMade halfMade
	// halfDetached has, by name, the ids of the aliases that an unfinished Detach has given up.
	halfDetached map[string]string
	found        error // why the lease had ended, if only its release could tell
}

// hold is one of a lease's locks. One that is not its own belongs to an outer lease.
type hold struct {
	request *session.Request
	trace   *trace // of the call that made the request
	own     bool
}

// watcher is a lease as its requests see it.
type watcher Lease

func (w *watcher) RequestEnded(cause error) {
	l := (*Lease)(w)
	if !l.ending.Load() { // each request that end ends comes here, and must not start it over
		l.end(cause)
	}
}

type leaseKey struct{}

// FromContext returns the innermost lease that ctx carries. The contexts of
// [Client.Do], [Lease.Context] and every middleware carry one.
func FromContext(ctx context.Context) (*Lease, bool) {
	lease, ok := ctx.Value(leaseKey{}).(*Lease)
	return lease, ok
}

func newLease(ctx context.Context, withWork bool) *Lease {
	l := &Lease{}
	if l.outer, _ = FromContext(ctx); l.outer != nil {
		ctx = context.WithValue(ctx, lockopt.OuterLease{}, l.outer)
	}
	ctx = context.WithValue(ctx, leaseKey{}, l)
	l.ctx, l.stop = context.WithCancelCause(context.WithoutCancel(ctx))
	if withWork {
		l.work, l.stopWork = context.WithCancelCause(ctx)
	}
	return l
}

// Context returns a context that is cancelled when the lease ends.
// [context.Cause] then gives [ErrExpired], [ErrLost], [ErrClosed], or
// [context.Canceled] after a release.
func (l *Lease) Context() context.Context { return l.ctx }

// Name returns the lock's name. After AcquireAll it is the first in sorted order.
func (l *Lease) Name() string { return l.main }

// GrantedAt returns when this process learnt that it had the lock, or the last of several.
func (l *Lease) GrantedAt() (at time.Time) {
	for _, h := range l.holds() {
		if granted := h.request.View().Granted; granted.After(at) {
			at = granted
		}
	}
	return at
}

// Deadline returns when a timed lease ends, on this process's clock, and false for one
// without a TTL. [Lease.Extend] moves it, which is why the lease's context does not carry it.
func (l *Lease) Deadline() (deadline time.Time, timed bool) {
	for _, h := range l.holds() {
		if end := h.request.View().Expires; !end.IsZero() && (!timed || end.Before(deadline)) {
			deadline, timed = end, true
		}
	}
	return deadline, timed
}

// Token returns the fencing token, which is greater than that of every earlier
// grant of the lock. After AcquireAll it is that of the first name in sorted order.
func (l *Lease) Token() int64 { return l.TokenFor(cmp.Or(l.tokenLock, l.main)) }

// TokenFor returns the fencing token of the lock name, or 0 if the lease does
// not cover it.
func (l *Lease) TokenFor(name string) int64 {
	if h, found := l.find(name); found {
		return h.request.View().Status.Token
	}
	return 0
}

// Release cancels the lease's context and hands the lock to the next in line.
// It returns the cause if the lease had already ended by [ErrExpired],
// [ErrLost] or [ErrClosed].
//
// It is safe to call twice, and works with a context that has ended. If the store
// does not confirm it, the error is [ErrUnavailable] or [ErrRefused]. The release
// then goes on in the background until the lock would have ended anyway or the
// client is closed, and calling Release again sends it again.
func (l *Lease) Release(ctx context.Context) error {
	cause, err := l.release(ctx)
	return cmp.Or(cause, err)
}

// run calls fn under the lease, and releases it when fn returns or panics, unless keep takes
// that over. keep may be nil.
func (l *Lease) run(ctx context.Context, fn func(context.Context) error, keep lockopt.Keeper) (err error) {
	defer func() {
		if keep != nil && keep(l.ctx, func() { _, _ = l.release(ctx) }) {
			l.noticeEnd()
			err = withCause(err, context.Cause(l.ctx))
			return
		}
		// A release that the store has not confirmed is no fault of the work's.
		cause, _ := l.release(ctx)
		err = withCause(err, cause)
	}()
	return fn(l.work)
}

// withCause adds to the work's error why its lease had ended, if it had.
func withCause(err, cause error) error {
	if cause == nil || errors.Is(err, cause) {
		return err
	}
	return errors.Join(err, cause)
}

// release returns why the lease had ended, if it had, and an error if a release
// was not confirmed.
func (l *Lease) release(ctx context.Context) (cause, err error) {
	return l.releaseAndWake(ctx, func(*session.Request) int { return 0 })
}

// releaseAndWake is release that has so much of each lock's line woken ahead of its turn.
func (l *Lease) releaseAndWake(ctx context.Context, ahead func(*session.Request) int) (cause, err error) {
	l.noticeEnd()
	l.end(context.Canceled)
	holds := l.holds()
	if len(l.aliases) > 0 {
		l.releaseHalfDetached()
	}
	// All are sent before any is awaited, so that they can share a batch.
	releases := make([]session.Releasing, 0, 1)
	for _, h := range holds {
		var release session.Releasing
		if h.own {
			how := session.ReleaseOptions{WakeAhead: ahead(h.request), Unused: l.unused, Here: len(holds) == 1}
			release = h.request.Release(how)
		}
		releases = append(releases, release)
	}
	for i, released := range awaitAll(ctx, releases, make([]session.Released, 0, 1)) {
		holds[i].trace.released(holds[i].request, released)
		cause, err = cmp.Or(cause, released.Cause), cmp.Or(err, released.Err)
	}
	if earlier := context.Cause(l.ctx); !errors.Is(earlier, context.Canceled) {
		return earlier, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.found = cmp.Or(l.found, cause)
	return l.found, err
}

// awaitAll appends how each release ended to buf. Each wait lasts a moment even after ctx
// has ended, so several are made side by side.
func awaitAll(ctx context.Context, releases []session.Releasing, buf []session.Released) []session.Released {
	if len(releases) == 1 {
		return append(buf, releases[0].Await(ctx))
	}
	outcomes := make([]session.Released, len(releases))
	var waits sync.WaitGroup
	for i, release := range releases {
		waits.Go(func() { outcomes[i] = release.Await(ctx) })
	}
	waits.Wait()
	return append(buf, outcomes...)
}

// find returns the lease's hold on name.
func (l *Lease) find(name string) (hold, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.all) > 0 && l.all[0].request.Lock() == name {
		return l.all[0], true
	}
	h, found := l.byName[name]
	return h, found
}

func (l *Lease) holds() []hold {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.all
}

// add makes h part of the lease, and returns its cause if it has ended.
func (l *Lease) add(h hold) error {
	l.mu.Lock()
	if len(l.all) == 1 { // a lease on one lock needs no map
		l.byName = map[string]hold{}
	}
	if l.byName != nil {
		l.byName[h.request.Lock()] = h
	}
	l.all = append(l.all, h)
	l.mu.Unlock()
	return cmp.Or(h.request.Watch((*watcher)(l)), context.Cause(l.ctx))
}

// noticeEnd ends the lease if one of its requests has ended. The request says so
// too, but a caller can see its end before that.
func (l *Lease) noticeEnd() {
	for _, h := range l.holds() {
		if cause := h.request.View().Cause; cause != nil {
			l.end(cause)
			return
		}
	}
}

// end cancels the lease and stops renewing its locks. It does not free them,
// since the work may not have stopped yet.
func (l *Lease) end(cause error) {
	l.stop(cause)
	if l.work != nil {
		l.stopWork(context.Cause(l.ctx))
	}
	l.ending.Store(true)
	for _, h := range l.holds() {
		if h.own {
			h.request.End(cause)
		} else {
			h.request.Unwatch((*watcher)(l))
		}
	}
}

// Extend adds d to a timed lease. Of several locks, it extends those that have a TTL.
//
// It returns the cause if the lease has ended. After [ErrInvalid] nothing has changed.
// After any other error the extension may or may not have been made, and repeating the
// call does not add d twice.
func (l *Lease) Extend(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return invalid("Extend(%v): the extension must be positive", d)
	}
	if cause := context.Cause(l.ctx); cause != nil {
		return cause
	}
	timed, err := l.extensible(d)
	if err != nil {
		return err
	}
	made := l.takeHalfMade()
	for i, h := range timed {
		if missing := d - made[h.request]; missing > 0 {
			err = h.extend(ctx, missing)
		}
		if err != nil {
			l.keepHalfMade(made, timed[:i], d)
			l.noticeEnd()
			return err
		}
	}
	return nil
}

// extensible returns the timed holds, or an error unless there is one and all can take d.
func (l *Lease) extensible(d time.Duration) (timed []hold, _ error) {
	for _, h := range l.holds() {
		switch ttl := h.request.View().Status.TTL; {
		case ttl == 0:
		case d > maxDuration-ttl:
			return nil, invalid("Extend(%v): a TTL is at most ten years", d)
		default:
			timed = append(timed, h)
		}
	}
	if len(timed) == 0 {
		return nil, invalid("the lease on %q has no TTL to extend", l.main)
	}
	return timed, nil
}

// halfMade has what an Extend added to some of a lease's locks before it failed on another.
// The next Extend counts as its repeat, and adds only what is missing.
type halfMade map[*session.Request]time.Duration

func (l *Lease) takeHalfMade() halfMade {
	l.mu.Lock()
	defer l.mu.Unlock()
	made := l.halfMade
	l.halfMade = nil
	return made
}

// keepHalfMade is for an Extend by d that took made, and failed after the holds in done.
func (l *Lease) keepHalfMade(made halfMade, done []hold, d time.Duration) {
	if made == nil {
		made = halfMade{}
	}
	for _, h := range done {
		made[h.request] = max(made[h.request], d)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.halfMade = made
}

func (h hold) extend(ctx context.Context, d time.Duration) error {
	err := h.request.Extend(ctx, d)
	if err == nil {
		h.trace.report(holdEvent(EventExtended, h.request))
	}
	return err
}
