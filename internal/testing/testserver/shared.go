package testserver

import (
	"strconv"
	"sync"
	"testing"
)

// shared is a database server that runs while any test uses it.
type shared[S interface{ stop() }] struct {
	mu               sync.Mutex
	server           S
	users, databases int
}

// use returns the server, and a name that no database of it has.
func (s *shared[S]) use(tb testing.TB, start func() S) (server S, database string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users == 0 {
		s.server = start()
	}
	s.users, s.databases = s.users+1, s.databases+1
	tb.Cleanup(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.users--; s.users == 0 {
			s.server.stop()
		}
	})
	return s.server, "test" + strconv.Itoa(s.databases)
}
