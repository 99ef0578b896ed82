package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"
)

// timeline records when each task ran.
type timeline struct {
	mu        sync.Mutex
	runs      []*span
	smallDone sync.WaitGroup
}

type span struct {
	tenant   string
	from, to time.Time // to is zero while it runs
}

func newTimeline() *timeline {
	t := new(timeline)
	t.smallDone.Add(len(small))
	return t
}

func (t *timeline) begin(tenant string) (end func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	run := &span{tenant: tenant, from: time.Now()}
	t.runs = append(t.runs, run)
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if run.to = time.Now(); tenant != big {
			t.smallDone.Done()
		}
	}
}

// finish waits for the small tenants, draws how many tasks of each tenant ran at a time, and checks that.
func (t *timeline) finish(ctx context.Context, out io.Writer) error {
	done := make(chan struct{})
	go func() {
		t.smallDone.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-ctx.Done():
		return ctx.Err()
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	const columns = 60
	start := t.runs[0].from
	took := time.Since(start)
	for _, tenant := range append([]string{big}, small...) {
		var row strings.Builder
		for i := range columns {
			at := start.Add(took / columns * time.Duration(i))
			row.WriteByte(".123"[min(t.runningAt(tenant, at), 3)])
		}
		fmt.Fprintf(out, "%s  %s\n", tenant, &row)
	}
	fmt.Fprintf(out, "     0 %*v\n\n", columns-2, took.Round(100*time.Millisecond))

	started := len(t.runs) - len(small)
	if started > burst/2 {
		return fmt.Errorf("the small tenants waited for %d tasks of the big one", started)
	}
	fmt.Fprintf(out, "OK: the small tenants were done when only %d of the big one's %d tasks had started.\n", started, burst)
	return nil
}

func (t *timeline) runningAt(tenant string, at time.Time) int {
	return len(slices.DeleteFunc(slices.Clone(t.runs), func(run *span) bool {
		return run.tenant != tenant || run.from.After(at) || !run.to.IsZero() && !run.to.After(at)
	}))
}
