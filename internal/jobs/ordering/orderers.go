package ordering

import (
	"net/url"
	"slices"
	"sync"

	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/jobs/parking"
	"github.com/queuedlock/qlock/internal/session"
	"github.com/queuedlock/qlock/internal/store"
)

// Reporter hears what happens to the jobs of sequences. Only Skipped may block.
type Reporter interface {
	Halted(lock string, job jobdriver.Job)
	Resumed(lock string, job jobdriver.Job)
	Rescued(lock string, job jobdriver.Job)
	// Skipped is for the jobs that end without a delivery.
	Skipped(lock string, job jobdriver.Job)
	Misconfigured(msg string, fields ...zap.Field)
}

// Orderers are those of one client, which has one for each middleware with an ordered policy.
type Orderers struct {
	session  *session.Session
	reporter Reporter

	mu   sync.Mutex
	open []*Orderer
	// waiting has, by its key, the channel of each job that waits in its worker to become first.
	waiting map[string]chan struct{}
}

// NewOrderers returns an empty set.
func NewOrderers(s *session.Session, reporter Reporter) *Orderers {
	return &Orderers{session: s, reporter: reporter, waiting: map[string]chan struct{}{}}
}

// New returns an orderer, which checks its sequences until it or its parker is closed.
func (all *Orderers) New(parker *parking.Parker, sequencer jobdriver.Sequencer) *Orderer {
	o := &Orderer{all: all, session: all.session, parker: parker, sequencer: sequencer}
	o.renames.scanned = make(chan struct{})
	o.session.Tasks().Go(o.checkNames)
	o.session.Tasks().Go(o.recoverCrashes)
	all.mu.Lock()
	defer all.mu.Unlock()
	all.open = append(all.open, o)
	return o
}

func (all *Orderers) list() []*Orderer {
	all.mu.Lock()
	defer all.mu.Unlock()
	return slices.Clone(all.open)
}

func (all *Orderers) remove(o *Orderer) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.open = slices.DeleteFunc(all.open, func(other *Orderer) bool { return other == o })
}

// Close closes them all, with their parkers.
func (all *Orderers) Close() {
	for _, o := range all.list() {
		o.Close()
		o.parker.Close()
	}
}

// Signal tells a job that it has become first, if it waits in this process, and reports whether it
// does. A signal is only a hint: the job checks under its lock, and polls in case one is lost.
func (all *Orderers) Signal(key string) bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	first, waits := all.waiting[key]
	select {
	case first <- struct{}{}:
	default:
	}
	return waits
}

func (all *Orderers) listen(key string) (_ <-chan struct{}, stop func()) {
	first := make(chan struct{}, 1)
	all.mu.Lock()
	defer all.mu.Unlock()
	all.waiting[key] = first
	return first, func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		if all.waiting[key] == first { // a second delivery may have taken over
			delete(all.waiting, key)
		}
	}
}

// signal tells a running job that it is first. Nothing records which process has
// it, so all of the namespace's hear.
func (o *Orderer) signal(job Job) {
	if key := parking.Key(o.identify(job)); !o.all.Signal(key) {
		wake := store.Wake{Job: key, Marker: jobdriver.OrderMarker}
		o.session.Persist(store.Relay{Lock: job.Lock, Namespace: url.QueryEscape(o.namespace()), Wake: wake}, 0, nil)
	}
}
