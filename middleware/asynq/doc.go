// Package asynqlock makes asynq tasks take turns on a queued lock.
//
// A key function names each task's lock. Tasks with one name run one at a
// time on any number of servers, by default in the order in which they reached
// the lock:
//
//	mw := asynqlock.New(locks, rdb, asynqlock.PayloadField("account:", "account_id"))
//	srv := asynq.NewServerFromRedisClient(rdb, mw.Configure(asynq.Config{Concurrency: 10}))
//	mux.Use(mw.Wrap)
//
// # Waiting
//
// A task whose turn is not near is parked. It keeps its place in the lock's
// line, but goes back to asynq and frees its worker. Shortly before its turn it
// is moved to the front of its queue. This spends no retry and counts as no
// failure, though asynq's tools list a parked task under "retry".
// [RecordOf] tells it from a task that failed.
//
// Parking needs [Middleware.Configure]. Without it a task waits in its worker,
// unless it is ordered or on its last attempt.
//
// # Enqueue order
//
// Workers race to the lock, and a retry goes to the back of its line. With
// [core.PolicyOrdered], a task instead starts only when the earlier tasks of its
// name have succeeded, or are archived or deleted. Producers then call
// [Middleware.Enqueue], on a middleware with the same key and options as the
// workers'. [core.PolicyLatest] also skips a task if a later one of its type
// waits, and [core.PolicyReplace] cancels it for that even if it is running.
// [WithHaltOnFailure] has an archived task hold up the later ones.
//
// The next task starts only when asynq has stored the outcome of the one before. If a
// worker dies, its ordered tasks are retried after one liveness timeout.
//
// # Running
//
// The handler's context ends with the lease, and [context.Cause] tells why.
// [core.FromContext] gives the lease and its fencing token. The lock is held
// until the handler returns, even if asynq has timed the task out.
package asynqlock
