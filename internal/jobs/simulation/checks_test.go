package simulation

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
)

// longestStall is how long no job may start or end, while no fault excuses that. It has room for a
// dead holder's liveness timeout, and for a few wakes in a row that are lost.
const longestStall = 40 * time.Second

// history is what has happened to a job, as the checks need it.
type history struct {
	enqueuedAt, lastStart    time.Time
	successes, errors, kills int
	passedBy                 int
}

// run is a handler at work.
type run struct {
	process *process
	job     *job
}

// noteStart checks a start against exclusion, the rates and the order. It returns the call for the end.
func (w *world) noteStart(p *process, j *job) (end func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if p.life.Err() != nil {
		return func() {}
	}
	this := &run{p, j}
	w.runs = append(slices.DeleteFunc(w.runs, func(r *run) bool { return r.process.life.Err() != nil }), this)
	j.lastStart, w.lastMove = time.Now(), time.Now()
	for _, l := range append([]*lock{j.lock}, j.lock.also...) {
		w.checkLimit(l)
		w.checkRate(l)
	}
	w.checkOrder(j)
	w.checkStarvation(j)
	return func() {
		w.locked(func() { w.runs = slices.DeleteFunc(w.runs, func(r *run) bool { return r == this }) })
	}
}

func (w *world) checkLimit(l *lock) {
	var holders []string
	for _, r := range w.runs {
		if r.job.lock == l || slices.Contains(r.job.lock.also, l) {
			holders = append(holders, r.job.id)
		}
	}
	if len(holders) > l.limit {
		w.t.Errorf("exclusion: the jobs %v run under %s, whose limit is %d", holders, l.name, l.limit)
	}
}

// checkRate allows a fifth of a second more than the rate in any span, as a job that comes late may use.
func (w *world) checkRate(l *lock) {
	if l.rate == 0 {
		return
	}
	w.starts[l] = append(w.starts[l], time.Now())
	for i, earlier := range w.starts[l] {
		n, span := len(w.starts[l])-i, time.Since(earlier)
		if time.Duration(n-1)*time.Second/time.Duration(l.rate) > span+200*time.Millisecond {
			w.t.Errorf("rate: %d jobs started under %s in %v, at %d a second", n, l.name, span, l.rate)
			return
		}
	}
}

func (w *world) checkOrder(j *job) {
	if !j.lock.policy.IsOrdered() {
		return
	}
	for _, earlier := range w.jobs[:slices.Index(w.jobs, j)] {
		if earlier.lock == j.lock && !earlier.isFinished() && !earlier.succeeded {
			w.t.Errorf("order: job %s of %s starts while job %s is %s", j.id, j.lock.name, earlier.id, earlier.state)
		}
	}
}

// checkStarvation counts the jobs of a burst that start while the latecomer waits for its first delivery or
// its locks. A fault that hits the latecomer itself excuses any number. So does a lost notification, after
// which the look-ahead can wait seconds for its turn. Nor do starts count while a killed process has that turn.
func (w *world) checkStarvation(started *job) {
	if time.Now().Before(w.lookAheadResumes) {
		return
	}
	small := w.byID[latecomer]
	if small == nil || !small.lastStart.IsZero() || small.kills > 0 || w.lostWakes+w.lostNotifications > 0 || !strings.HasPrefix(started.id, "burst") {
		return
	}
	if small.passedBy++; small.passedBy == burstSize/2 {
		w.t.Errorf("starvation: %d jobs of %s have started before the one of %s (%s, %+v)",
			small.passedBy, started.lock.name, small.lock.name, small.state, small.place)
	}
}

// checkSuperseded checks that a job was cancelled for a later one of its name that is due.
func (w *world) checkSuperseded(j *job) {
	w.mu.Lock()
	defer w.mu.Unlock()
	replaces := func(later *job) bool { return later.lock == j.lock && !later.due.After(time.Now()) }
	if j.lock.policy != core.PolicyReplace || !slices.ContainsFunc(w.jobs[slices.Index(w.jobs, j)+1:], replaces) {
		w.t.Errorf("replacement: job %s of %s was cancelled, with no later one due", j.id, j.lock.name)
	}
}

// noteEnd notes the end of a delivery. Waiting spends no attempt, so only the work can fail one.
func (w *world) noteEnd(p *process, j *job, succeeded, failed bool, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case p.life.Err() != nil:
	case succeeded:
		j.successes++
		w.lastMove = time.Now()
	case failed && !errors.Is(err, errWork):
		w.t.Errorf("attempts: job %s failed with %v", j.id, err)
	case failed:
		j.errors++
	}
}

// checkProgress reports whether to go on waiting.
func (w *world) checkProgress() (unfinished bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var waiting []string
	for _, j := range w.jobs {
		if !j.isFinished() {
			waiting = append(waiting, fmt.Sprintf("%s of %s (%s, %+v)", j.id, j.lock.name, j.state, j.place))
		}
	}
	if w.paused != "" {
		w.lastMove = time.Now()
	}
	if len(waiting) > 0 && time.Since(w.lastMove) > longestStall {
		w.t.Errorf("progress: no job has started for %v, and these wait:\n%s", longestStall, strings.Join(waiting, "\n"))
	}
	return !w.t.Failed() && (len(waiting) > 0 || len(w.jobs) < len(w.tasks))
}

// checkOutcomes is for the end, when every job is finished.
func (w *world) checkOutcomes() {
	for _, j := range w.jobs {
		switch skipped := j.state == jobdriver.Gone && j.successes == 0; {
		case j.successes > 1+j.kills:
			w.t.Errorf("repeat: job %s succeeded %d times, with %d kills", j.id, j.successes, j.kills)
		case j.failures > j.errors+j.kills:
			w.t.Errorf("attempts: job %s spent %d, for %d errors and %d kills", j.id, j.failures, j.errors, j.kills)
		case skipped && j.lock.policy != core.PolicySkip && !w.isCovered(j):
			w.t.Errorf("loss: job %s of %s was skipped, and no other did its work", j.id, j.lock.name)
		}
	}
}

// isCovered reports whether a job could leave its work to another: one that started after it was
// enqueued, or whose last attempt a kill has taken.
func (w *world) isCovered(j *job) bool {
	if j.lock.policy != core.PolicyCoalesce && !j.lock.policy.Supersedes() {
		return false
	}
	return slices.ContainsFunc(w.jobs, func(other *job) bool {
		killed := other.state == jobdriver.Failed && other.kills > 0
		return other != j && other.lock == j.lock && (killed || !other.lastStart.Before(j.enqueuedAt))
	})
}
