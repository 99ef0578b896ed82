package pacing

import "testing"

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
