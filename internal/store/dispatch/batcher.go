package dispatch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/queuedlock/qlock/internal/bounded"
	"github.com/queuedlock/qlock/internal/store"
)

// maxBatch keeps one batch to a few milliseconds of the node's time.
const maxBatch = 128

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

	mu    sync.Mutex
	queue []*Call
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
	b.queue = append(b.queue, c)
	scheduled := b.scheduled
	b.scheduled = true
	b.mu.Unlock()
	if !scheduled {
		b.schedule()
	}
}

// schedule has the runner send the next batch. The batch is taken only when a
// connection is free, so that it is as large as it can be.
func (b *batcher) schedule() {
	var batch []*Call // guarded by b.mu, since Finish can overtake Run
	b.runner.Submit(&bounded.Task[struct{}]{
		Values: context.Background(),
		Run: func(context.Context) (struct{}, error) {
			abandoned := b.take(&batch)
			for _, c := range abandoned {
				c.Fail(store.Result{}, fmt.Errorf("%w (%w)", c.ctx.Err(), store.ErrNotSent))
			}
			if len(batch) > 0 {
				b.node.Apply(batch)
			}
			if !slices.ContainsFunc(batch, func(c *Call) bool { return c.answered.Load() }) {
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

// take moves calls from the queue to batch. It returns those that nobody waits for
// any more, which take no room in it, so that an outage leaves no backlog.
func (b *batcher) take(batch *[]*Call) (abandoned []*Call) {
	b.mu.Lock()
	// The live calls move to the front of the queue's own array.
	live, n := b.queue[:0], 0
	for ; n < len(b.queue) && len(live) < maxBatch; n++ {
		if c := b.queue[n]; c.ctx.Err() == nil {
			live = append(live, c)
		} else {
			abandoned = append(abandoned, c)
		}
	}
	*batch, b.queue = slices.Clip(live), b.queue[n:]
	more := len(b.queue) > 0
	if !more {
		b.queue, b.scheduled = nil, false // nil lets go of the calls that were sent
	}
	b.mu.Unlock()
	if more {
		b.schedule()
	}
	return abandoned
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
		calls, b.queue, b.scheduled = b.queue, nil, false
	}
	b.mu.Unlock()
	b.node.Suspect()
	for _, c := range calls {
		c.Fail(store.Result{}, b.silence)
	}
}
