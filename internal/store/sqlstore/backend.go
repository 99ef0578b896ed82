package sqlstore

import (
	"cmp"

	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/driver"
)

// backend is a database, or the reason why the arguments give none.
type backend struct {
	db  Database
	err error
}

// NewBackend returns the backend of db, which fails to open if err is not nil.
func NewBackend(db Database, err error) driver.Backend { return driver.Seal(backend{db, err}) }

func (b backend) Open(config driver.Config) (store.Store, error) {
	if b.err != nil {
		return nil, b.err
	}
	return newStore(b.db, config)
}

// databaseOf undoes [NewBackend].
func databaseOf(sealed driver.Backend) (Database, error) {
	d, err := driver.Of(sealed)
	b, _ := d.(backend) // users can have no other
	return b.db, cmp.Or(err, b.err)
}
