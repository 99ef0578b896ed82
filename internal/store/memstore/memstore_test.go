package memstore_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/memstore"
	"github.com/queuedlock/qlock/internal/store/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConformance(t *testing.T) {
	storetest.Run(t, func(_ testing.TB, clock store.Clock, listener store.Listener) store.Store {
		return memstore.New(clock).Open(storetest.Client, listener)
	})
}
