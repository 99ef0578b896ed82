package options

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
	httplock "github.com/queuedlock/qlock/middleware/http"
)

// entry is a way to run work under a lock.
type entry struct {
	name   string
	column column
	open   func(*cell, []core.Option) sender
}

// sender starts a request, and does not wait for it.
type sender func(*request) outcome

// outcome reports whether a request has ended, and how.
type outcome func() (ended bool, _ error)

// stage has the servers and workers that all cells share.
type stage struct {
	rdb     *redis.Client
	rival   *core.Client
	entries []entry
}

func newStage(t *testing.T) *stage {
	s := &stage{rdb: testserver.StartRedis(t).Client(t)}
	s.rival = locktest.Client(t, s.rdb)
	s.entries = []entry{{"Do", do, openDo}, {"Acquire", acquire, openAcquire}, {"HTTP", overHTTP, serveHTTP(t)}}
	for _, backend := range []fleet.Backend{fleet.Asynq, fleet.River} {
		w := startWorker(t, backend, s.rival)
		for column, policy := range policies {
			s.entries = append(s.entries, entry{jobEntry(backend, column), column, w.under(policy)})
		}
	}
	return s
}

func jobEntry(backend fleet.Backend, policy column) string { return fmt.Sprint(backend, "/", policy) }

// inBackground makes a call that lasts as long as its request.
func (c *cell) inBackground(call work) outcome {
	var err error
	done := make(chan struct{})
	c.calls.Go(func() {
		defer close(done)
		err = call(c.Context())
	})
	return func() (bool, error) {
		select {
		case <-done:
			return true, err
		default:
			return false, nil
		}
	}
}

func (c *cell) inOuter(call work) outcome {
	return c.inBackground(func(ctx context.Context) error { return c.outer(ctx, call) })
}

func openDo(c *cell, opts []core.Option) sender {
	return func(r *request) outcome {
		return c.inOuter(func(ctx context.Context) error { return c.locks.Do(ctx, r.lock, r.work, opts...) })
	}
}

func openAcquire(c *cell, opts []core.Option) sender {
	return func(r *request) outcome {
		return c.inOuter(func(ctx context.Context) error {
			lease, err := c.locks.Acquire(ctx, r.lock, opts...)
			if err != nil {
				return err
			}
			return errors.Join(r.work(lease.Context()), lease.Release(ctx))
		})
	}
}

// registry finds what belongs to a request by its id.
type registry[V any] struct{ byID sync.Map }

func (r *registry[V]) put(id string, v V) { r.byID.Store(id, v) }

func (r *registry[V]) get(id string) V {
	v, _ := r.byID.Load(id)
	return v.(V)
}

func serveHTTP(t *testing.T) func(*cell, []core.Option) sender {
	var handlers registry[http.HandlerFunc]
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		handlers.get(req.URL.Path[1:])(w, req)
	}))
	t.Cleanup(server.Close)
	key := httplock.Prefix("", httplock.Header("Lock"))
	tellCause := httplock.WithErrorHandler(func(w http.ResponseWriter, _ *http.Request, status int, err error) {
		http.Error(w, err.Error(), status)
	})
	return func(c *cell, opts []core.Option) sender {
		guard := httplock.New(c.locks, key, httplock.WithLock(opts...), tellCause)
		return func(r *request) outcome {
			guarded := guard(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
				_ = r.work(req.Context()) // it never fails
				w.WriteHeader(http.StatusOK)
			}))
			handlers.put(r.id, func(w http.ResponseWriter, req *http.Request) {
				err := c.outer(req.Context(), func(ctx context.Context) error {
					guarded.ServeHTTP(w, req.WithContext(ctx))
					return nil
				})
				if err != nil {
					http.Error(w, err.Error(), http.StatusInternalServerError)
				}
			})
			return c.inBackground(func(ctx context.Context) error { return post(ctx, server, r) })
		}
	}
}

func post(ctx context.Context, server *httptest.Server, r *request) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, server.URL+"/"+r.id, nil)
	if err != nil {
		return err
	}
	req.Header.Set("Lock", r.lock)
	resp, err := server.Client().Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", resp.Status, body)
	}
	return err
}

// worker is one server of a job system. It passes each job to the middleware of its cell.
type worker struct {
	system fleet.System
	jobs   registry[job]
}

type job struct {
	*request

	middleware *fleet.Middleware
}

// Every job that waits is parked, so that its options must survive that. Only a wake brings it
// back, and a slow machine does not cost it its turn.
var parking = []core.ParkOption{core.WithWaitSlots(0), core.WithBackstop(time.Hour), core.WithGrace(time.Minute)}

func startWorker(t *testing.T, backend fleet.Backend, locks *core.Client) *worker {
	w := &worker{}
	w.system, _ = backend.Start(t)
	var cells []string
	for option := range table {
		for column := range policies {
			cells = append(cells, cellName(option, jobEntry(backend, column)))
		}
	}
	stop, err := w.system.Serve(fleet.Server{
		Workers: 32, Brisk: true, Locks: locks, RetryDelay: time.Hour, Types: cells,
		Handle: func(ctx context.Context, j fleet.Job) error { return w.jobs.get(j.Name).work(ctx) },
		Route:  func(d fleet.Delivery) *fleet.Middleware { return w.jobs.get(d.Job.Name).middleware },
		Around: func(ctx context.Context, d fleet.Delivery, locked work) error {
			return w.jobs.get(d.Job.Name).cell.outer(ctx, locked)
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(stop)
	return w
}

func (w *worker) under(policy core.Policy) func(*cell, []core.Option) sender {
	return func(c *cell, opts []core.Option) sender {
		// With a namespace each, no cell's middleware wakes or orders the jobs of another. That needs
		// a type each too, since a namespace takes over the sequences of the types that it works.
		middleware := w.system.Middleware(fleet.Server{
			Locks: c.locks, Lock: opts, Policy: policy, Parking: parking, Namespace: c.lock,
		})
		return func(r *request) outcome {
			w.jobs.put(r.id, job{r, middleware})
			expect.OK(c, middleware.Enqueue(c.Context(), fleet.Job{Name: r.id, Key: r.lock, Type: c.lock, Retries: 2}))
			return func() (bool, error) { return w.outcomeOf(r) }
		}
	}
}

// outcomeOf takes a job's first failure for its end.
func (w *worker) outcomeOf(r *request) (ended bool, _ error) {
	status, err := w.system.Status(r.cell.Context(), r.id)
	expect.OK(r.cell, err)
	switch {
	case status.Skipped:
		return true, errors.New("skipped")
	case status.Spent > 0:
		return true, errors.New(status.LastError)
	default:
		return status.State == fleet.Done, nil
	}
}
