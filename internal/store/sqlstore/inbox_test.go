package sqlstore_test

import (
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/sqltest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// The pooler hands a test notification to the connection that sent it, which keeps it. A
// client that took it for proof would be sent its grants in vain.
func TestBehindAPoolerAClientNeverCountsOnNotifications(t *testing.T) {
	t.Parallel()
	db := sqltest.PgBouncer.Start(t)
	sink, logs := observer.New(zap.WarnLevel)
	holder := db.Client(t, patient...)
	waiter := db.Pool(t, 1).Client(t, append(patient[:len(patient):len(patient)], core.WithLogger(zap.New(sink)))...)
	testserver.Eventually(t, "the client to give up listening", func() bool {
		lease := locktest.Hold(t, holder, "k")
		granted := locktest.Wait(t, waiter, "k")
		expect.OK(t, lease.Release(t.Context()))
		expect.OK(t, testserver.Receive(t, granted))
		_, err := holder.Clear(t.Context(), "k")
		expect.OK(t, err)
		return logs.FilterMessageSnippet("notifications do not arrive").Len() > 0
	})
}
