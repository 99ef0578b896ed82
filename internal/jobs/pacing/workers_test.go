package pacing

import (
	"testing"
	"testing/synctest"
	"time"
)

// A new job that waits in the last free worker blocks the backlog behind it, which
// then moves at the pace of that job's lock.
func TestWaitingJobsLeaveAWorkerForTheBacklog(t *testing.T) {
	for name, test := range map[string]struct{ workers, hot, want int }{
		"no hot lock":                {workers: 10, hot: 0, want: 5},
		"hot locks leave enough":     {workers: 10, hot: 4, want: 5},
		"hot locks leave three":      {workers: 10, hot: 7, want: 2},
		"hot locks leave one":        {workers: 10, hot: 9, want: 0},
		"an odd worker counts":       {workers: 7, hot: 4, want: 2},
		"one hot lock has its slots": {workers: 2, hot: 1, want: 1},
	} {
		t.Run(name, func(t *testing.T) {
			slots := NewWorkers(test.workers)
			slots.AddHot(test.hot)
			waiting := 0
			for range test.workers {
				if slots.StartWait(false) {
					waiting++
				}
			}
			if waiting != test.want {
				t.Errorf("%d jobs wait in their workers, want %d", waiting, test.want)
			}
			if !slots.StartWait(true) {
				t.Error("a job that was woken ahead got no slot")
			}
		})
	}
}

// The holders of a semaphore often end together. If none of them woke a job, the job system would
// find its queue empty, and rest.
func TestALocksHoldersPoolTheirSharesOfTheSpareWorkers(t *testing.T) {
	for name, test := range map[string]struct{ hot, holders, want int }{
		"one mutex":                    {hot: 1, holders: 1, want: 5},
		"more mutexes than are spare":  {hot: 5, holders: 1, want: 0},
		"one semaphore":                {hot: 5, holders: 5, want: 4},
		"two semaphores":               {hot: 6, holders: 3, want: 1},
		"semaphores that leave no one": {hot: 9, holders: 3, want: 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			p := Pacer{Workers: NewWorkers(10), Lead: time.Second}
			p.AddHot(test.hot)
			p.NoteNewJob()
			if got := p.WakeAhead(time.Millisecond, test.holders); got != test.want {
				t.Errorf("%s: %d jobs are woken ahead, want %d", name, got, test.want)
			}
		})
	}
}

// asynq rests after a look at an empty queue, and looks whenever it has a free worker.
func TestALockOnASmallServerHasTheLastWorkerUnlessNewJobsCome(t *testing.T) {
	for _, holders := range []int{1, 2} {
		synctest.Test(t, func(t *testing.T) {
			p := Pacer{Workers: NewWorkers(2 * holders), Lead: time.Second}
			p.AddHot(holders)
			for range holders {
				p.StartWait(true)
			}
			alone := p.WakeAhead(time.Millisecond, holders)
			p.NoteNewJob()
			if beside := p.WakeAhead(time.Millisecond, holders); alone != holders || beside != holders-1 {
				t.Errorf("with %d holders, %d jobs are woken ahead, and %d beside new jobs", holders, alone, beside)
			}
		})
	}
}
