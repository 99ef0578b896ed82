package sqlstore

// Backend is a database, or the reason why the arguments give none. Its field is not
// exported, so that only qlock's own packages can make one.
type Backend struct {
	db  Database
	err error
}

// NewBackend returns the backend of db, which fails to open if err is not nil.
func NewBackend(db Database, err error) Backend { return Backend{db, err} }

// Opener is a backend as package core exports it.
type Opener interface{ backend() Backend }

func (b Backend) backend() Backend { return b }

// Open returns a store on the database of o. It does no I/O.
func Open(o Opener, config Config) (*Store, error) {
	b := o.backend()
	if b.err != nil {
		return nil, b.err
	}
	return New(b.db, config)
}
