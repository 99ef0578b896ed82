package core

import (
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/queuedlock/qlock/internal/logging"
	"github.com/queuedlock/qlock/internal/ordering"
	"github.com/queuedlock/qlock/internal/parking"
	"github.com/queuedlock/qlock/internal/store"
)

// handler takes what happens in the background with no call behind it. It
// implements session.Handler, parking.Reporter and ordering.Reporter.
type handler struct {
	client   *Client
	refusals rate.Sometimes // spaces their log lines
	// lastBreakerChange is closed once that change has been reported.
	lastBreakerChange atomic.Pointer[chan struct{}]
}

func newHandler(c *Client) *handler {
	return &handler{client: c, refusals: rate.Sometimes{Interval: time.Minute}}
}

func (h *handler) Wake(lock string, wake store.Wake) { h.client.router.Wake(lock, wake) }

func (h *handler) Upcoming(lock string, next store.Upcoming, now store.Time) {
	h.client.router.Upcoming(lock, next, now)
}

func (h *handler) Relayed(lock string, wake store.Wake) {
	if wake.Marker == OrderMarker {
		h.client.signals.Deliver(wake.Job)
	} else {
		h.client.router.WakeHere(lock, wake)
	}
}

func (h *handler) Breaker(node, state string) {
	// Each change waits for the one before, so that the last one heard is true.
	reported := make(chan struct{})
	previous := h.lastBreakerChange.Swap(&reported)
	h.client.session.Tasks().Go(func() {
		defer close(reported)
		if previous != nil {
			<-*previous
		}
		h.client.ownTrace().report(Event{Kind: EventBreaker, Node: node, Breaker: state})
	})
}

func (h *handler) Refused(lock string, err error) {
	h.refusals.Do(func() { h.misconfigured("the store refuses lock operations", zap.String("lock", lock), zap.Error(err)) })
}

func (h *handler) Woken(p parking.Place) { h.reportWake(EventWoken, p, nil) }

func (h *handler) WakeFailed(p parking.Place, err error) { h.reportWake(EventWakeFailed, p, err) }

func (h *handler) WakesKeepFailing(p parking.Place, err error) {
	h.misconfigured("could not wake a parked job",
		zap.String("lock", p.Lock), zap.String("request", p.Marker), zap.String("job", p.Job.ID), zap.Error(err))
}

func (h *handler) reportWake(kind EventKind, p parking.Place, err error) {
	h.client.ownTrace().reportLater(Event{Kind: kind, Name: p.Lock, RequestID: p.Marker, Job: Job(p.Job), Err: err})
}

func (h *handler) Halted(namespace string, job ordering.Job) {
	h.client.ownTrace().reportLater(jobEvent(EventHalted, namespace, job))
}

func (h *handler) Resumed(namespace string, job ordering.Job) {
	h.client.ownTrace().reportLater(jobEvent(EventResumed, namespace, job))
}

func (h *handler) Rescued(namespace string, job ordering.Job) {
	h.client.ownTrace().reportLater(jobEvent(EventRescued, namespace, job))
}

func (h *handler) Skipped(namespace string, job ordering.Job) {
	h.client.ownTrace().report(jobEvent(EventSkipped, namespace, job))
}

func (h *handler) SequencerKeepsFailing(namespace string, err error) {
	h.misconfigured("cannot read or write the order of jobs, which wait until that works", zap.String("namespace", namespace), zap.Error(err))
}

func jobEvent(kind EventKind, namespace string, job ordering.Job) Event {
	return Event{Kind: kind, Name: job.Lock, Job: Job{Namespace: namespace, Queue: job.Queue, ID: job.ID}}
}

// misconfigured logs on a goroutine of its own, since a logger may block.
func (h *handler) misconfigured(msg string, fields ...zap.Field) {
	h.client.session.Tasks().Go(func() { logging.Misconfigured(h.client.config.logger, msg, fields...) })
}
