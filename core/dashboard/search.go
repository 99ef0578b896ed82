package dashboard

import (
	"slices"
	"time"

	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/report"
)

// listing is the answer to a search.
type listing struct {
	report.List
	// Complete says that a whole scan is behind the list, which ended at AsOf.
	// Otherwise the list has what the scan has found up to AsOf.
	Complete bool      `json:"complete"`
	AsOf     time.Time `json:"as_of"`
}

// HasOrdered reports whether the list has ordered jobs to show.
func (l *listing) HasOrdered() bool { return l.Halted > 0 || l.Behind > 0 }

// Longest is the length of the longest line, to scale the bars by.
func (l *listing) Longest() int {
	longest := 1
	for _, lock := range l.Locks {
		longest = max(longest, lock.InLine())
	}
	return longest
}

// search gathers, from the shared scan, the locks whose names and holders have the words of a
// text, and those that the job with that id is in. The scanner's mutex guards it.
type search struct {
	text     string
	words    report.Words
	asked    time.Time
	found    report.Ranking // in this pass
	whole    bool           // it has been there since this pass began
	last     listing        // from the pass before
	err      error          // of the pass before
	answered chan struct{}  // closed after its first whole pass, or a failed one
}

func newSearch(text string) *search {
	return &search{text: text, words: report.NewWords(text), found: report.Ranking{Max: maxRows}, answered: make(chan struct{})}
}

func (s *search) begin() { s.found, s.whole = report.Ranking{Max: maxRows}, true }

func (s *search) offer(lock report.Lock) {
	lock.Jobs = slices.DeleteFunc(slices.Clone(lock.Jobs), func(p report.Place) bool { return !p.Job.Is(s.text) })
	if len(lock.Jobs) > 0 || s.words.MatchLock(lock) {
		s.found.Add(lock)
	}
}

// end closes a pass. One that failed leaves nothing, lest it be shown as current.
func (s *search) end(err error) {
	if s.last, s.err = (listing{}), err; err == nil {
		s.last = listing{List: s.found.List(), Complete: s.whole, AsOf: time.Now()}
	}
	if !background.IsClosed(s.answered) && (s.whole || err != nil) {
		close(s.answered)
	}
}

// result returns the last whole pass, or else the fuller of the partial ones.
func (s *search) result() listing {
	if s.last.Complete {
		return s.last
	}
	if now := s.found.List(); now.Total >= s.last.Total {
		return listing{List: now, AsOf: time.Now()}
	}
	return s.last
}
