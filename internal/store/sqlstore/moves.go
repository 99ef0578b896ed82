package sqlstore

import (
	"maps"
	"strings"
	"sync"
)

// maxMoves bounds the locks whose pages are remembered.
const maxMoves = 256

// moves follows the rows of some locks from page to page of a [Versioned] database. A row seldom leaves its
// page unless a snapshot is open. This only says where to look first, and so may forget.
type moves struct {
	mu     sync.Mutex
	byName map[string]lastPage
}

type lastPage struct {
	number string
	moved  bool
}

// page returns the one on which a row that has moved was last seen, and "" for any other row.
func (m *moves) page(name string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if last := m.byName[name]; last.moved {
		return last.number
	}
	return ""
}

func (m *moves) note(name, address string) {
	page, _, _ := strings.Cut(strings.TrimPrefix(address, "("), ",")
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.byName) > maxMoves {
		maps.DeleteFunc(m.byName, func(_ string, last lastPage) bool { return !last.moved })
		if len(m.byName) > maxMoves/2 {
			m.byName = nil
		}
	}
	if m.byName == nil {
		m.byName = map[string]lastPage{}
	}
	if last, known := m.byName[name]; last.number != page {
		m.byName[name] = lastPage{page, known}
	}
}
