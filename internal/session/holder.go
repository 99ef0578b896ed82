package session

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// What a holder can change about its hold. Each call returns the request's cause
// if that has ended.

func (r *Request) amend(ctx context.Context, op store.Amend) error {
	op.Lock, op.ID, op.Client = r.lock, r.id, r.session.client
	result, err := r.session.Call(ctx, op)
	if err != nil {
		return cmp.Or(r.View().Cause, err)
	}
	return r.handle(notified{result.Status}).cause // an Amend does not renew
}

// Extend adds d to the TTL. Repeating it after an error does not add d twice.
func (r *Request) Extend(ctx context.Context, d time.Duration) error {
	plan := r.handle(extending{d})
	if plan.err != nil {
		return plan.err
	}
	err := r.amend(ctx, store.Amend{TTL: plan.ttl})
	if err != nil {
		r.handle(extendFailed{d, plan.ttl})
	}
	return err
}

// StartTTL makes an untimed holder end ttl from now.
func (r *Request) StartTTL(ctx context.Context, ttl time.Duration) error {
	v := r.View()
	if v.Status.TTL > 0 {
		return nil
	}
	held := v.Stamp.Sub(v.Status.Granted) + time.Since(v.Sent)
	return r.amend(ctx, store.Amend{TTL: max(held, 0) + ttl})
}

// Reschedule takes a new time under the holder's rate, at least after from now, and returns
// how far off that is.
func (r *Request) Reschedule(ctx context.Context, after time.Duration) (time.Duration, error) {
	result, err := r.session.Call(ctx, store.Amend{Lock: r.lock, ID: r.id, Client: r.session.client, Reschedule: true, After: after})
	if err != nil {
		return 0, cmp.Or(r.View().Cause, err)
	}
	return max(result.Scheduled.Sub(result.Now), 0), r.handle(notified{result.Status}).cause
}

// CountReentry notes that the holder has passed through its own lock again. The
// count is only for listings, so it may neither fail nor stall the work.
func (r *Request) CountReentry(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, releaseTimeout)
	defer cancel()
	_ = r.amend(ctx, store.Amend{Reentries: r.handle(reentered{}).reentries})
}

// Lead marks the holder as the leader of an election.
func (r *Request) Lead(ctx context.Context) error { return r.amend(ctx, store.Amend{Lead: true}) }

// Detach lets the hold stand without this client, and ends the request. It returns
// the secret for [Session.Resume].
func (r *Request) Detach(ctx context.Context) (secret string, _ error) {
	fx := r.handle(detaching{rand.Text()})
	if fx.cause != nil {
		return "", fx.cause
	}
	if err := r.amend(ctx, store.Amend{Secret: hashSecret(fx.secret)}); err != nil {
		return "", err
	}
	if last := r.handle(handedOver{detached: true}); last.was != Holding {
		return "", last.cause
	}
	return fx.secret, nil
}

// Resume takes over the detached holder id. It calls observe with the holder's
// record, for the observer of the new request.
func (s *Session) Resume(ctx context.Context, lock, id, secret string, observe func(store.Entry) Observer) (*Request, error) {
	sent := time.Now()
	result, err := s.Call(ctx, store.Resume{Lock: lock, ID: id, Client: s.client, Secret: hashSecret(secret)})
	if err != nil {
		return nil, err
	}
	if result.State != store.Held {
		return nil, fmt.Errorf("%w: no detached lease on %q has this id", ErrLost, lock)
	}
	entry, _, err := s.LookUp(ctx, lock, id)
	if err != nil {
		return nil, err
	}
	r := s.newRequest(lock, id, entry.Weight, entry.Limit, observe(entry))
	r.machine.hold = hold{secret: secret, detached: true, reentries: entry.Grant.Reentries}
	// Until it holds, the lease is not this request's to give up, even if Close ends it.
	r.machine.release = releaseNotDue
	// A notification may have come before the request was there to take it.
	r.machine.renewal.wanted = true
	if err := s.register(r); err != nil {
		return nil, err
	}
	r.handle(replied{sent, result})
	return r, nil
}

// hashSecret gives what the store keeps, so that no reader of it can resume a lease.
func hashSecret(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:16])
}
