package riverlock

import (
	"fmt"
	"maps"
	"runtime"
	"sync"

	"go.uber.org/zap"

	"github.com/queuedlock/qlock/internal/background"
)

// Configure installs the middleware on which it is called. One that was made beside it, and is in no
// Config, would let its jobs run unlocked without a word.

// unused has the middlewares that have met no Config and no job, and where each was made.
var unused = struct {
	sync.Mutex
	madeAt map[*Middleware]string
}{madeAt: map[*Middleware]string{}}

// noteMade must be called by New itself.
func (m *Middleware) noteMade() {
	_, file, line, _ := runtime.Caller(2)
	unused.Lock()
	defer unused.Unlock()
	maps.DeleteFunc(unused.madeAt, func(other *Middleware, _ string) bool { return background.IsClosed(other.locks.Done()) })
	unused.madeAt[m] = fmt.Sprint(file, ":", line)
}

func (m *Middleware) noteUse() {
	m.firstUse.Do(func() {
		unused.Lock()
		defer unused.Unlock()
		delete(unused.madeAt, m)
	})
}

// warnOfUnused is for a job that has reached its worker, and so has met all its client's middlewares.
func (m *Middleware) warnOfUnused() {
	m.firstRun.Do(func() {
		unused.Lock()
		defer unused.Unlock()
		for other, madeAt := range unused.madeAt {
			if other.locks == m.locks {
				delete(unused.madeAt, other)
				m.misconfigured.Warn("a lock middleware is in no River Config, so it locks nothing unless a worker lists it: "+
					"put it in Config.Middleware before you call Configure", zap.String("made_at", madeAt))
			}
		}
	})
}
