package simulation

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/driver"
)

const (
	// latency is the most that a message to or from a server takes.
	latency  = 2 * time.Millisecond
	liveness = 10 * time.Second
)

var (
	errKilled = fmt.Errorf("%w: the process is dead", store.ErrUnavailable)
	errWork   = errors.New("the work failed")
)

// process is one server with its lock client. Once life has ended, nothing that it does has any effect.
type process struct {
	*world
	life    context.Context
	die     context.CancelFunc
	client  *core.Client
	parker  *core.Parker
	workers *jobdriver.Workers
	// lookAheads counts its requests for the locks by which processes take turns at that.
	lookAheads atomic.Int64
}

func (w *world) startProcess() *process {
	p := &process{world: w, workers: &jobdriver.Workers{Count: w.workers}}
	p.life, p.die = context.WithCancel(context.Background())
	var err error
	if p.client, err = core.Open(driver.Seal(p), core.WithLogger(zap.NewNop()), core.WithLivenessTimeout(liveness)); err == nil {
		// So long a fallback delay cannot hide a job that nothing wakes.
		p.parker, err = p.client.NewParker("jobs", connection{p}, core.WithBackstop(time.Hour))
	}
	if err != nil {
		panic(err)
	}
	for range p.workers.Count {
		w.running.Go(p.work)
	}
	return p
}

func (p *process) kill() {
	p.locked(func() {
		p.die()
		p.abandon(p)
		if p.lookAheads.Load() > 0 {
			p.lookAheadResumes = time.Now().Add(liveness)
		}
	})
	p.running.Go(func() { _ = p.client.Close() })
}

// work is one worker, with the middleware that a job system's author would write.
func (p *process) work() {
	for {
		j, d, version := p.fetch(p)
		if j == nil || !background.Sleep(p.life, p.dice.upTo(10*latency)) {
			return
		}
		verdict := make(chan jobdriver.Verdict, 1)
		d.Workers, d.Verdict = p.workers, verdict
		ran := false
		err := p.parker.Do(p.life, j.lock.name, d, func(ctx context.Context) error {
			err := p.handle(ctx, j)
			if ran = !errors.Is(err, core.ErrSuperseded); !ran {
				p.checkSuperseded(j)
			}
			return err
		}, j.options()...)
		if _, isPutBack := errors.AsType[*jobdriver.PutBack](err); isPutBack && !d.LastAttempt {
			p.parker.Throttle(p.life, d)
		}
		if ran && err == nil && p.dice.percent(p.outerFailures) { // in middleware further out
			err = errWork
		}
		p.report(j, version, ran, err, verdict)
	}
}

func (p *process) handle(ctx context.Context, j *job) error {
	defer p.noteStart(p, j)()
	switch {
	case !background.Sleep(ctx, j.work):
		return context.Cause(ctx)
	case p.dice.percent(p.failures):
		return errWork
	default:
		return nil
	}
}

// report has the job system store how a delivery has ended.
func (p *process) report(j *job, version int, ran bool, err error, verdict chan<- jobdriver.Verdict) {
	place, isPutBack := errors.AsType[*jobdriver.PutBack](err)
	done := err == nil || errors.Is(err, jobdriver.ErrSucceeded)
	p.noteEnd(p, j, ran && done, !done && !isPutBack, err)
	save := func() {
		_ = connection{p}.call(context.Background(), func() {
			switch {
			case j.version != version: // it was rescued meanwhile
			case isPutBack:
				p.putBack(j, place)
			case done:
				p.complete(j)
			default:
				p.fail(j, false, retryDelay)
			}
		})
	}
	switch {
	case p.outcomeLag == 0:
		save()
		verdict <- jobdriver.Undecided
		return
	case done:
		verdict <- jobdriver.Accepted
	default:
		verdict <- jobdriver.Rejected
	}
	time.AfterFunc(p.dice.upTo(p.outcomeLag), save)
}

// connection is a process's way to the job system.
type connection struct{ *process }

// call applies f to the job system, in one round trip.
func (c connection) call(ctx context.Context, f func()) (err error) {
	time.Sleep(c.dice.upTo(latency))
	c.locked(func() {
		if err = errors.Join(ctx.Err(), c.life.Err()); err == nil {
			f()
		}
	})
	time.Sleep(c.dice.upTo(latency))
	return err
}

// Open implements [driver.Driver].
func (p *process) Open(config driver.Config) (store.Store, error) {
	return link{p.store.Open(config.Client, lossy{config.Dispatch.Listener, p}), p}, nil
}

// link is a process's way to the locks. Its operations can pass each other.
type link struct {
	store.Store
	process *process
}

func (l link) Submit(ctx context.Context, op store.Op, done func(store.Result, error)) store.Pending {
	p := l.process
	time.AfterFunc(p.dice.upTo(latency), func() {
		if p.life.Err() != nil {
			done(store.Result{}, errKilled)
			return
		}
		p.countLookAheads(op)
		l.Store.Submit(ctx, op, func(result store.Result, err error) {
			time.AfterFunc(p.dice.upTo(latency), func() { done(result, err) })
		})
	})
	return store.Sent{}
}

func (p *process) countLookAheads(op store.Op) {
	if acquire, ok := op.(store.Acquire); ok && strings.HasPrefix(acquire.Lock, store.OwnLockPrefix) {
		p.lookAheads.Add(1)
	}
	if release, ok := op.(store.Release); ok && strings.HasPrefix(release.Lock, store.OwnLockPrefix) {
		p.lookAheads.Add(-1)
	}
}

func (l link) SubmitHere(ctx context.Context, op store.Op, done func(store.Result, error)) store.Pending {
	return l.Submit(ctx, op, done)
}

// lossy delays a process's notifications, and loses some.
type lossy struct {
	store.Listener
	process *process
}

func (l lossy) deliver(message func()) {
	if p := l.process; p.life.Err() == nil && !p.dice.percent(p.lostNotifications) {
		time.AfterFunc(p.dice.upTo(latency), message)
	}
}

func (l lossy) Notify(id string, status store.Status) {
	l.deliver(func() { l.Listener.Notify(id, status) })
}

func (l lossy) Relayed(lock string, wake store.Wake) {
	l.deliver(func() { l.Listener.Relayed(lock, wake) })
}
