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
		"one hot lock has its slots": {workers: 2, hot: 1, want: 1},
	} {
		t.Run(name, func(t *testing.T) {
			slots := NewWorkers(test.workers / 2)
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

// The job at the head of the line may be delivered after those behind it. If they kept every worker,
// it could not come, and nothing would run until they gave up.
func TestTheLastWorkerIsGivenBackOnceTheOtherWaitsStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const lead, stay = 100 * time.Millisecond, time.Second
		p := Pacer{Workers: NewWorkers(5), Lead: lead}
		arrive := func(who string, want time.Duration) {
			t.Helper()
			p.StartWait(true)
			if got := p.LimitStay(stay); got != want {
				t.Errorf("%s may stay for %v, want %v", who, got, want)
			}
		}
		for range 9 {
			arrive("a job that leaves a worker free", stay)
		}
		arrive("the job in the last worker", 2*lead)
		time.Sleep(3 * lead)
		p.EndWait()
		arrive("the next job in that worker", 0)
		p.EndWait()

		p.EndWait() // one of the nine has its turn
		arrive("the job that follows that one", stay)
		arrive("the job in the last worker, while the line moves", 2*lead)
	})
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
		t.Run(name, func(t *testing.T) {
			p := Pacer{Workers: NewWorkers(5), Lead: time.Second}
			p.AddHot(test.hot)
			for range 5 {
				p.StartWait(true)
			}
			if got := p.WakeAhead(time.Millisecond, test.holders); got != test.want {
				t.Errorf("%d jobs are woken ahead, want %d", got, test.want)
			}
		})
	}
}
