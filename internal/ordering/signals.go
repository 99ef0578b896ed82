package ordering

import (
	"net/url"
	"sync"

	"github.com/queuedlock/qlock/internal/store"
)

// Signals tells a job that waits in its worker that it has become first. A signal
// is only a hint: the job checks under its lock, and polls in case one is lost. The
// zero value is ready.
type Signals struct {
	mu      sync.Mutex
	waiting map[string]chan struct{} // by the job's key
}

// Deliver signals a job if it waits in this process, and reports whether it does.
func (s *Signals) Deliver(job string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	first, waits := s.waiting[job]
	select {
	case first <- struct{}{}:
	default:
	}
	return waits
}

func (s *Signals) listen(job string) (_ <-chan struct{}, stop func()) {
	first := make(chan struct{}, 1)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting == nil {
		s.waiting = map[string]chan struct{}{}
	}
	s.waiting[job] = first
	return first, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.waiting[job] == first { // a second delivery may have taken over
			delete(s.waiting, job)
		}
	}
}

// signal tells a running job that it is first. Nothing records which process has
// it, so all of the namespace's hear.
func (o *Orderer) signal(job Job) {
	if key := o.identify(job).Key(); !o.config.Signals.Deliver(key) {
		op := store.Relay{Lock: job.Lock, Namespace: url.QueryEscape(o.namespace()), Wake: store.Wake{Job: key, Marker: Marker}}
		o.config.Session.Persist(op, 0, nil)
	}
}
