package simulation

import (
	"context"
	"slices"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
)

var _ jobdriver.Backlog[core.Option] = connection{}

// Peek implements [jobdriver.Backlog].
func (c connection) Peek(ctx context.Context, queue string, n int) (page jobdriver.Page[core.Option], _ error) {
	var versions []int
	err := c.call(ctx, func() {
		running := slices.DeleteFunc(slices.Clone(c.jobs), func(j *job) bool { return j.state != jobdriver.Running })
		page.More = len(c.ready) > n
		for _, j := range slices.Concat(running, c.ready[:min(n, len(c.ready))]) {
			if j.queue != queue || j.hasTurn || j.succeeded {
				continue
			}
			queued := jobdriver.QueuedJob[core.Option]{
				Delivery: j.delivery(), Running: j.state == jobdriver.Running, Name: j.lock.name, Options: j.options(),
			}
			if j.place != nil {
				queued.Marker = j.place.Marker
			}
			page.Jobs, versions = append(page.Jobs, queued), append(versions, j.version)
		}
	})
	page.PutBack = func(ctx context.Context, backs []*jobdriver.PutBack) ([]bool, error) {
		done := make([]bool, len(backs))
		return done, c.call(ctx, func() {
			for i, queued := range page.Jobs { // every ordered job joined its sequence when it was enqueued
				j := c.byID[queued.ID]
				if done[i] = backs[i] != nil && !queued.Running && j.version == versions[i]; done[i] {
					c.putBack(j, backs[i])
				}
			}
		})
	}
	return page, err
}

// interleave comes before a wake. It lets the next of the other ready jobs go first, if a wake has passed it before.
func (s *system) interleave() {
	if s.woken < len(s.ready) && s.ready[s.woken].passed {
		s.woken++
	}
	if s.woken < len(s.ready) {
		s.ready[s.woken].passed = true
	}
}
