// Package driver lets package core open a store that it does not import.
package driver

import (
	"errors"

	"go.uber.org/zap"

	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/dispatch"
)

// Config sets up a store for one client.
type Config struct {
	Prefix, Client string
	Logger         *zap.Logger
	// Dispatch has the listener and the timing. The store sets its Done.
	Dispatch dispatch.Config
}

// Driver opens stores.
type Driver interface {
	// Open does no I/O.
	Open(Config) (store.Store, error)
}

// Backend is a Driver as package core exports it. Its method is not exported, so that only qlock's
// own packages can make one.
type Backend interface{ driver() Driver }

type sealed struct{ d Driver }

func (s sealed) driver() Driver { return s.d }

// Seal returns the backend of d.
func Seal(d Driver) Backend { return sealed{d} }

// Of undoes [Seal].
func Of(b Backend) (Driver, error) {
	if b == nil {
		return nil, errors.New("the backend is nil")
	}
	return b.driver(), nil
}
