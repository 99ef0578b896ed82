package dashboard

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/report"
)

const (
	// maxSearches, with maxRows, bounds the scanner's memory.
	maxSearches = 32
	// forgetAfter is how long a search outlives the last request for it. A page
	// asks every second.
	forgetAfter = 5 * time.Second
	// minRest is the least pause between passes, unless a new search waits.
	minRest = time.Second
	// firstAnswer is how long a new search may wait for a whole pass.
	firstAnswer = 400 * time.Millisecond
)

// scanner passes over all locks again and again, once for all searches, for as
// long as there are any.
type scanner struct {
	locks *core.Client
	hurry chan struct{} // a new search ends the rest

	mu       sync.Mutex
	searches map[string]*search // nil while no goroutine runs
}

func newScanner(locks *core.Client) *scanner {
	return &scanner{locks: locks, hurry: make(chan struct{}, 1)}
}

// list returns what is known of the locks that text finds.
func (s *scanner) list(ctx context.Context, text string) (listing, error) {
	search := s.join(text)
	select {
	case <-search.answered:
	case <-time.After(firstAnswer):
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return search.result(), search.err
}

func (s *scanner) join(text string) *search {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.searches == nil {
		s.searches = map[string]*search{}
		go s.run()
	}
	found := s.searches[text]
	if found == nil {
		if len(s.searches) == maxSearches {
			oldest := slices.MinFunc(slices.Collect(maps.Values(s.searches)), func(a, b *search) int { return a.asked.Compare(b.asked) })
			delete(s.searches, oldest.text)
		}
		found = newSearch(text)
		s.searches[text] = found
		background.Signal(s.hurry)
	}
	found.asked = time.Now()
	return found
}

// run scans until nobody looks or the client is closed.
func (s *scanner) run() {
	ctx, cancel := background.Until(s.locks.Done())
	go s.scan(ctx)
	for background.Sleep(ctx, forgetAfter/5) && s.forget(cancel) {
		continue
	}
}

// forget drops the searches that nobody asks for, and reports whether any is
// left. If none is, it stops the scan under the mutex, so that the scan can
// touch nothing of its successor's.
func (s *scanner) forget(stop context.CancelFunc) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.searches, func(_ string, search *search) bool { return time.Since(search.asked) > forgetAfter })
	if len(s.searches) == 0 {
		s.searches = nil
		stop()
	}
	return s.searches != nil
}

func (s *scanner) scan(ctx context.Context) {
	for ctx.Err() == nil {
		start := time.Now()
		rest := minRest
		if err := s.pass(ctx); err == nil {
			rest = max(rest, 2*time.Since(start))
		}
		select {
		case <-time.After(rest):
		case <-s.hurry:
		case <-ctx.Done():
		}
	}
}

func (s *scanner) pass(ctx context.Context) (failure error) {
	var ids []string // any search may be for a job
	s.update(ctx, func(search *search) {
		// Under the mutex, so that this pass serves exactly those who asked.
		select {
		case <-s.hurry:
		default:
		}
		search.begin()
		if search.text != "" {
			ids = append(ids, search.text)
		}
	})
	all := report.Survey(ctx, s.locks, "")
	if len(ids) > 0 {
		all = report.WithJobs(ctx, s.locks, all, func(job report.Job) bool { return slices.ContainsFunc(ids, job.Is) })
	}
	for lock, err := range all {
		if failure = err; err != nil {
			break
		}
		s.update(ctx, func(search *search) { search.offer(lock) })
	}
	s.update(ctx, func(search *search) { search.end(failure) })
	return failure
}

// update changes every search, unless the scan has been stopped.
func (s *scanner) update(ctx context.Context, change func(*search)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if ctx.Err() != nil {
		return
	}
	for _, search := range s.searches {
		change(search)
	}
}
