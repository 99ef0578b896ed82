package backend

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/echo"
	"github.com/queuedlock/qlock/internal/store/sqlstore"
)

// Not every database can push a message, and none can through a pooler. So each Replace also stores
// a notice with its key, and a watcher polls for those. Transactions commit in any order, so there
// is no position from which to go on: a watcher reads all the notices that have not expired.

const (
	pollEvery = 100 * time.Millisecond
	// A notice must be there for trustFor after its commit, which may take slowCommit.
	slowCommit = 2 * time.Second
	noticeLife = slowCommit + trustFor
	// maxNotices bounds a poll. It allows for 1,000 changes a second.
	maxNotices = 5000
)

var (
	errLatePoll   = errors.New("the database was not polled in time")
	errManyWrites = fmt.Errorf("the cache has had over %d changes in %v", maxNotices, noticeLife)
)

// noticesOf returns a short start for the keys of a channel's notices.
func noticesOf(channel string) string {
	sum := sha256.Sum256([]byte(channel))
	return fmt.Sprintf("#%x:", sum[:12])
}

// putWithNotice repeats a notice that has spent too much of its life in its transaction.
func (s *onSQL) putWithNotice(ctx context.Context, change sqlstore.Put) error {
	const tries = 3
	notice := sqlstore.Put{Value: sqlstore.Value{Head: "changed", Body: []byte(change.Key)}, Life: noticeLife}
	with := []sqlstore.Put{change}
	for range tries {
		notice.Key = s.notices + rand.Text()
		if took, err := s.table.Put(ctx, append(with, notice)...); err != nil || took < slowCommit {
			return err
		}
		with = nil
	}
	return fmt.Errorf("commits take over %v, so caches with WithLocal may not hear of the change", slowCommit)
}

func (s *onSQL) Watch(w Watcher) { s.keepWatching(w, "the database", s.poll) }

// poll returns when it may have missed a notice, or ctx has ended.
func (s *onSQL) poll(ctx context.Context, m *echo.Monitor, w Watcher) error {
	var seen map[string]sqlstore.Value
	var last time.Time
	for {
		began := time.Now()
		notices, err := s.table.List(ctx, s.notices, maxNotices+1)
		switch {
		case err != nil:
			return err
		case len(notices) > maxNotices:
			return errManyWrites
		case m.Hearing() && time.Since(last) > trustFor:
			return errLatePoll
		}
		for key, notice := range notices {
			if _, known := seen[key]; !known {
				w.Invalidate(string(notice.Body))
			}
		}
		seen, last = notices, began
		m.Heard(true)
		w.TrustUntil(began.Add(trustFor))
		if !background.Sleep(ctx, pollEvery) {
			return ctx.Err()
		}
	}
}
