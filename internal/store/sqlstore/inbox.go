package sqlstore

import (
	"context"
	"crypto/rand"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/echo"
	"github.com/queuedlock/qlock/internal/logging"
	"github.com/queuedlock/qlock/internal/store"
)

const (
	// A client that has waiters polls after a pause between these, which grows while
	// nothing comes. Any other that is in use polls every idlePoll.
	minPoll, maxPoll, idlePoll = time.Millisecond, 25 * time.Millisecond, 250 * time.Millisecond
	// mailDelay is how long after its time a message is nearly always committed.
	mailDelay = 100 * time.Millisecond
	// mailPage is how many messages a poll takes.
	mailPage = 256
	// echoEvery is how often a listening connection is tested, and echoTimeout how long
	// the test may take.
	echoEvery, echoTimeout = 2 * time.Second, time.Second
	// deafPause is the time until the next try once listening has looked impossible.
	deafPause = time.Minute
	// echoPrefix starts a test notification, and no message.
	echoPrefix = "echo "
)

// inbox receives one client's messages. They are pushed while a listening connection is
// proven to work, and otherwise left in a mailbox, which one query polls for them all.
type inbox struct {
	echo.Monitor
	store *Store
	// hurry restarts the polling's pauses.
	hurry chan struct{}
	// now is the store's time in the latest result.
	now atomic.Int64
	// These belong to the polls: now as it was at the last one, and when one last looked far back.
	polled store.Time
	swept  time.Time

	mu                     sync.Mutex
	lastActive, lastWaiter time.Time
}

// note takes a result, which shows what the client is waiting to hear of.
func (in *inbox) note(result store.Result) {
	in.now.Store(int64(result.Now))
	waits := result.State == store.Waiting || len(result.Statuses) > 0
	if !waits && result.State != store.Held {
		return
	}
	in.mu.Lock()
	if in.lastActive = time.Now(); waits {
		in.lastWaiter = in.lastActive
	}
	in.mu.Unlock()
	if waits {
		background.Signal(in.hurry)
	}
}

// interest says whether the client may have any request, or a parker, and whether it may
// have a waiter. Each request is renewed within half of the liveness timeout.
func (in *inbox) interest() (active, waiting bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	recent := in.store.config.Dispatch.Liveness / 2
	return time.Since(in.lastActive) < recent || len(in.store.listening()) > 0, time.Since(in.lastWaiter) < recent
}

func (in *inbox) deliver(messages ...message) {
	listener := in.store.config.Dispatch.Listener
	for _, m := range messages {
		switch {
		case m.id != "":
			listener.Notify(m.id, m.status)
		case m.lock != "":
			lock, _ := url.QueryUnescape(m.lock)
			listener.Relayed(lock, m.wake)
		}
	}
}

func (in *inbox) hear(text string) {
	if m, err := decode(text, messageFields); err != nil {
		in.store.config.Dispatch.Listener.Resync()
	} else {
		in.deliver(m)
	}
}

// poll runs until the store is closed. It goes on slowly while messages are pushed, for
// those that are too long for that, and for requests that were made before.
func (in *inbox) poll() {
	for pause := minPoll; ; {
		hurry := in.hurry
		active, waiting := in.interest()
		if pause = min(pause+pause/2, maxPoll); !waiting || in.Hearing() {
			pause = idlePoll
		}
		if in.Hearing() || pause <= 2*minPoll {
			hurry = nil
		}
		select {
		case <-in.store.life.Done():
			return
		case <-hurry:
			pause = minPoll
		case <-time.After(pause):
			if active && in.collect() {
				pause = minPoll
			}
		}
	}
}

// from returns the time from which a poll reads. Mostly that is recent, since the index may still have all
// the earlier messages: see floors.go.
func (in *inbox) from() store.Time {
	last := in.polled
	if in.polled = store.Time(in.now.Load()); time.Since(in.swept) < idlePoll {
		return last.Add(-mailDelay)
	}
	in.swept = time.Now()
	return min(last, in.polled).Add(-mailLife)
}

// collect empties the mailbox, and reports whether it took anything out. After a failure a
// message comes late or twice, and neither does harm.
func (in *inbox) collect() bool {
	s := in.store
	var mail []item
	_ = s.run(s.life, s.sql.selectItems(s.sql.inList(s.mailbox(s.config.Client))+" AND item > "+s.sql.text(mailKey(in.from()))+" ORDER BY item LIMIT "+number(mailPage), &mail))
	if len(mail) == mailPage {
		in.swept = time.Time{}
	}
	keys := make([]string, len(mail))
	for i, m := range mail {
		keys[i] = m.key
		in.hear(m.data)
	}
	return len(mail) > 0 && s.run(s.life, s.sql.deleteItems(s.mailbox(s.config.Client), keys...)) == nil
}

// listen keeps a listening connection until the store is closed.
func (in *inbox) listen(notifier Notifier) {
	s := in.store
	log := logging.Misconfigured(s.config.Logger, logging.Once)
	in.Timeout, in.Rest = echoTimeout, deafPause
	in.Listen = func(ctx context.Context) error { return in.listenOnce(ctx, notifier) }
	in.Changed = func(error) {
		s.config.Dispatch.Listener.Resync() // a renewal notes on each request how to reach it
		background.Signal(s.announce)
		background.Signal(in.hurry)
	}
	in.Impossible = func(error) {
		log.Warn("notifications do not arrive, as behind a pooler in transaction mode, so this client polls",
			zap.String("node", s.sql.Name()))
	}
	in.Run(s.life)
}

// listenOnce listens on one connection, and returns why that ended.
func (in *inbox) listenOnce(ctx context.Context, notifier Notifier) error {
	s := in.store
	// The connection is not the pool's, and must not be made again once that is closed.
	if err := s.run(ctx, Statement{SQL: "SELECT 1"}); err != nil {
		return err
	}
	// Only this connection's own echo is proof. A pooler can deliver an earlier one's.
	own := echoPrefix + rand.Text()
	statement, _ := notifier.Notify(s.config.Client, own)
	ctx, stop := context.WithCancel(ctx)
	var prober sync.WaitGroup
	defer prober.Wait()
	defer stop()
	probe := func() {
		in.Probe(ctx, echoEvery, func() (bool, error) {
			if active, _ := in.interest(); !active && in.Hearing() {
				return false, nil
			}
			return true, s.run(ctx, statement)
		})
	}
	return notifier.Listen(ctx, s.config.Client, func() { prober.Go(probe) }, func(text string) {
		if text == own {
			in.Heard(true)
		} else if !strings.HasPrefix(text, echoPrefix) {
			in.hear(text)
		}
	})
}
