// Package jobs benchmarks the job middlewares against the usual ways to lock a
// job: blocking on redsync, and trying once and handing the job back.
//
//	go test -run '^$' -bench 'HotAccount/asynq/qlock' -benchtime 1x ./bench/jobs
//
// Sub-benchmarks are named workload/backend/strategy. Two servers of 10 workers
// start on a full queue. Times run from the first delivery, and are given as
// ratios to the least possible time: the busiest account's own work, or all the
// work spread over all the workers if that takes longer.
//
//	all/ideal       until every job is done
//	hot/ideal       until the hot accounts are done, over their own work
//	others/ideal    until the other accounts are done
//	deliveries/job  how often a job was handed to a worker
//	work/nominal    how much the jobs' own sleeps overran: the floor of all/ideal
//	unfinished      jobs left after 20 s, when the ratios are lower bounds
package jobs
