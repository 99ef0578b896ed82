package core

import (
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// backlogMemory is how long after a new job's delivery more are assumed to be
// waiting for a worker.
const backlogMemory = 300 * time.Millisecond

// run has the job's successors woken in time while it holds lease, and returns
// what to call when it is done.
func (s *seat) run(lease *Lease) (done func()) {
	p, cl := s.parker, lease.holds()[0].claim
	_, status, _ := cl.state()
	hot := min(status.Asleep, 1)
	p.addHot(hot)
	start := time.Now()
	lease.wakeAhead = func() int {
		hold := status.Hold
		if hold == 0 {
			hold = time.Since(start)
		}
		return p.wakeAhead(s.pace(hold))
	}

	// After a long hold the release is too late to wake the next job.
	var timer *time.Timer
	if lead := p.settings.lead; status.Hold > lead && lead > 0 {
		timer = time.AfterFunc(status.Hold-lead, func() {
			if ahead := p.wakeAhead(lead); ahead > 0 && lease.ctx.Err() == nil {
				p.client.background(&store.Op{Kind: store.Tend, Name: cl.name, Ahead: ahead}, nil)
			}
		})
	}
	return func() {
		if timer != nil {
			timer.Stop()
		}
		p.addHot(-hot)
	}
}

func (p *Parker) addHot(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.hot += n
}

func (p *Parker) noteNewJob() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lastNew = time.Now()
}

// wakeAhead says how many jobs should be awake behind a lock whose turns come
// every pace: enough to cover the lead, within this lock's share of the slots.
func (p *Parker) wakeAhead(pace time.Duration) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	hot := max(p.hot, 1)
	// Rounded up, since some of those awake are still on their way to a worker.
	share := (p.slots + hot - 1) / hot
	if p.waiting >= p.slots || time.Since(p.lastNew) < backlogMemory {
		// Woken jobs go first, so a backlog would starve if they took the last
		// worker. A busy job system delivers at once, and needs no lead.
		workers := 2 * p.slots
		share = min(share, max(workers-1-hot, 0)/hot)
	}
	return int(min(p.settings.lead/max(pace, time.Microsecond), time.Duration(share), store.Batch))
}
