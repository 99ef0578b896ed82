package core_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
)

func TestADetachedLeaseOutlivesLivenessAndIsResumedByItsID(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		first, ctx := open(short), t.Context()
		lease := hold(t, first, "k", core.WithTTL(time.Hour))
		id, err := lease.Detach(ctx)
		expect.OK(t, err)
		ends(t, lease, context.Canceled)
		expect.OK(t, lease.Release(ctx))

		second := open()
		outlast(t, second, shortLiveness+shortLiveness/4)
		holder := inspect(t, second, "k").Holder
		expect.Equal(t, "detached and well", holder.Detached && !holder.Zombie, true)
		_, secret, _ := strings.Cut(id, "-")
		expect.Equal(t, "the listing shows the secret", strings.Contains(fmt.Sprint(holder), secret), false)
		_, err = second.Resume(ctx, "k", holder.ID+"-guess")
		expect.Is(t, err, core.ErrLost)
		_, err = second.Resume(ctx, "k", "not an-id")
		expect.Is(t, err, core.ErrInvalid)

		resumed, err := second.Resume(ctx, "k", id)
		expect.OK(t, err)
		expect.Equal(t, "token", resumed.Token(), lease.Token())
		expect.OK(t, resumed.Extend(ctx, time.Hour))
		expect.Equal(t, "TTL", inspect(t, second, "k").Holder.TTL, 2*time.Hour)
		again, err := resumed.Detach(ctx)
		expect.OK(t, err)
		expect.Equal(t, "id", again, id)

		next := enqueue(t, first, "k")
		resumed, err = open().Resume(ctx, "k", id)
		expect.OK(t, err)
		expect.OK(t, resumed.Release(ctx))
		_, err = next.granted(t).Detach(ctx)
		expect.Is(t, err, core.ErrInvalid) // it has no TTL
		_, err = second.Resume(ctx, "k", id)
		expect.Is(t, err, core.ErrLost)
	})
}

func TestAResumedLeaseEndsAtItsTTLOrWhenForced(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		resume := func(name string, ttl time.Duration) *core.Lease {
			id, err := hold(t, open(), name, core.WithTTL(ttl)).Detach(t.Context())
			expect.OK(t, err)
			lease, err := open().Resume(t.Context(), name, id)
			expect.OK(t, err)
			return lease
		}
		timed, forced := resume("timed", 2*time.Second), resume("forced", time.Hour)
		_, err := open().ForceUnlock(t.Context(), "forced")
		expect.OK(t, err)
		ends(t, forced, core.ErrLost)
		ends(t, timed, core.ErrExpired)
	})
}
