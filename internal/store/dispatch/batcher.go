package dispatch

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/queuedlock/qlock/internal/bounded"
	"github.com/queuedlock/qlock/internal/store"
)

const (
	// quickBatch is the longest that a batch may take for the node to count as quick.
	quickBatch = 10 * time.Millisecond
	// nearBatch is the same for a node so near that work, and not the network, takes most of the time.
	nearBatch = time.Millisecond
)

// errUnanswered ends the task of a batch that was empty, or whose calls the node has
// failed. Counted as an answer, it would hide that the node has fallen silent.
var errUnanswered = errors.New("the batch got no answer")

// batcher sends calls in batches. A call leaves at once if a connection is free,
// and otherwise with all that gathered while the connections were busy.
type batcher struct {
	node   Node
	runner *bounded.Runner[struct{}]
	// silence is the error for calls that time out. If it is nil they are not
	// failed, and only their connection is left behind.
	silence error

	// inFlight counts the batches on their way, and sent their calls.
	inFlight, sent atomic.Int32
	// near says that the last batch took less than nearBatch.
	near atomic.Bool
	// idle says that the last batch had one call, went alone and was answered quickly.
	idle atomic.Bool

	mu    sync.Mutex
	queue queue
	// scheduled says that the runner has a task that will take from the queue.
	scheduled bool
}

func newBatcher(node Node, connections int, timeout time.Duration, silence error, done <-chan struct{}) *batcher {
	never := func(error) bool { return false }
	config := bounded.Config{Limit: connections, Timeout: timeout, MaxTimeouts: 1, IsAnswer: never, IsOutage: never, Done: done}
	return &batcher{node: node, runner: bounded.NewRunner[struct{}](config), silence: silence}
}

func (b *batcher) push(c *Call) {
	b.mu.Lock()
	queued, scheduled := b.queue.push(c), b.scheduled
	b.scheduled = true
	b.mu.Unlock()
	if !queued {
		c.taken.Store(true)
		c.end(store.Result{Status: store.Status{State: store.Full}, Replayed: c.Replayed}, nil, store.ErrNotSent)
		return
	}
	if !scheduled {
		b.schedule()
	}
}

// schedule has the runner send the next batch. The batch is taken only when a
// connection is free, so that it has all that have gathered.
func (b *batcher) schedule() {
	var batch []*Call // guarded by b.mu, since Finish can overtake Run
	b.runner.Submit(&bounded.Task[struct{}]{
		Values: context.Background(),
		Run: func(context.Context) (struct{}, error) {
			b.take(&batch)
			if len(batch) == 0 {
				return struct{}{}, errUnanswered
			}
			start, alone := time.Now(), b.inFlight.Add(1) == 1 && len(batch) == 1
			b.idle.Store(false)
			b.node.Apply(batch)
			b.sent.Add(-int32(len(batch)))
			took := time.Since(start)
			b.near.Store(took < nearBatch)
			answered := slices.ContainsFunc(batch, func(c *Call) bool { return c.answered.Load() })
			b.idle.Store(b.inFlight.Add(-1) == 0 && alone && answered && took < quickBatch)
			if !answered {
				return struct{}{}, errUnanswered
			}
			return struct{}{}, nil
		},
		Finish: func(_ struct{}, err error) {
			if err != nil && !errors.Is(err, errUnanswered) {
				b.timedOut(&batch, errors.Is(err, bounded.ErrDropped))
			}
		},
	})
}

// nextSize returns how many calls the next batch may have. If all the callers were in one, a near node
// and the client would take turns to work. So each connection gets a share, and one more is for the
// callers that are running. It needs b.mu.
func (b *batcher) nextSize() int {
	if !b.near.Load() {
		return batchBudget
	}
	return max((b.queue.len()+int(b.sent.Load())+connections)/(connections+1), leastShare)
}

// take moves calls from the queue to batch, and ends those that nobody waits for.
func (b *batcher) take(batch *[]*Call) {
	b.mu.Lock()
	var abandoned []*Call
	*batch, abandoned = b.queue.take(b.nextSize())
	b.sent.Add(int32(len(*batch)))
	more := b.queue.len() > 0
	b.scheduled = more
	b.mu.Unlock()
	if more {
		b.schedule()
	}
	for _, c := range abandoned {
		c.abandon()
	}
}

// timedOut deals with a batch that got no answer or, if it was dropped, never left
// because the node has answered none before it. The whole queue then shares its fate.
func (b *batcher) timedOut(batch *[]*Call, dropped bool) {
	if b.silence == nil {
		b.node.Suspect()
		if dropped {
			b.schedule()
		}
		return
	}
	b.mu.Lock()
	calls := *batch
	if dropped {
		calls, b.scheduled = b.queue.takeAll(), false
	}
	b.mu.Unlock()
	b.node.Suspect()
	for _, c := range calls {
		c.Fail(store.Result{}, b.silence)
	}
}
