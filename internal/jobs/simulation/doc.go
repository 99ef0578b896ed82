// Package simulation has only tests. They run qlock's clients against a job system in memory, in
// simulated time, with jobs and faults that are drawn from a seed. The job system uses only the
// packages core and jobdriver, as anyone's could.
//
// A seed fixes the jobs and the faults, but not the order of goroutines that are ready at the same
// instant. So to repeat a failure, run its seed many times:
//
//	QLOCK_SEED=7 go test -count 100 ./internal/jobs/simulation
package simulation
