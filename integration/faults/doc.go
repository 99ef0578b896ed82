// Package faults checks qlock's guarantees while things break.
//
// Worker processes take mutexes, semaphores and readers' locks and run asynq
// and River jobs, on a single Redis, on one that evicts, on Sentinel and on a
// cluster in turn. The test breaks their networks, the workers and the servers, steps in as an operator
// would, and then judges what they report.
//
// The files order_*_test.go do the same for ordered jobs, whose producers are
// processes too.
//
// QLOCK_SEED repeats a run's choice of faults and requests, though not its
// timing. QLOCK_SOAK is the length of TestSoak, such as 10m.
// TestSoakBesideTheRelease takes a quarter as long, and TestSoakOfOrderedJobs a tenth.
package faults
