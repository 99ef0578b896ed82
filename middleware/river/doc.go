// Package riverlock makes River jobs take turns on a queued lock.
//
// A key function names each job's lock. Jobs with one name run one at a time
// on any number of clients, by default in the order in which they reached the
// lock:
//
//	mw := riverlock.New(locks, driver, riverlock.ArgsField("account:", "account_id"))
//	client, err := river.NewClient(driver, mw.Configure(&river.Config{Workers: workers, Queues: queues}))
//
// River may keep its jobs in PostgreSQL or in SQLite.
//
// # Waiting
//
// A job whose turn is not near is parked. It keeps its place in the lock's
// line, but is snoozed, which frees its worker and spends no attempt. Shortly
// before its turn it is moved to the front of its queue.
// [RecordOf] tells a parked job from one that its worker snoozed.
//
// # Insert order
//
// Workers race to the lock, and a retry goes to the back of its line. With
// [core.PolicyOrdered], a job instead starts only when the earlier jobs of its
// name have succeeded, or are discarded, cancelled or deleted. Every client that
// inserts the jobs then needs [Middleware.Configure] too, with the same key and
// options as the workers'. Call [Middleware.CreateOrderIndexes] after River's
// migrations. [core.PolicyLatest] also skips a job if a later one of its kind
// waits, and [core.PolicyReplace] cancels it for that even if it is running.
// [WithHaltOnFailure] has a discarded job hold up the later ones.
//
// The next job starts only when River has accepted the outcome of the one before. If a
// worker dies, its ordered jobs are retried after one liveness timeout.
//
// # Running
//
// The worker's context ends with the lease. [context.Cause] tells why, and so
// does the error that River records. [core.FromContext] gives the lease and its
// fencing token. Time spent waiting does not count towards JobTimeout.
package riverlock
