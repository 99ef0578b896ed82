// Package riverlock makes River jobs take turns on a queued lock.
//
// A key function names each job's lock. Jobs with one name run one at a time
// on any number of clients, by default in the order in which they reached the
// lock:
//
//	mw := riverlock.New(locks, driver, riverlock.ArgsField("account:", "account_id"))
//	client, err := river.NewClient(driver, &river.Config{
//		Middleware:    []rivertype.Middleware{mw},
//		FetchCooldown: 10 * time.Millisecond,
//	})
//
// River may keep its jobs in PostgreSQL or in SQLite.
//
// # Waiting
//
// A job whose turn is not near is parked. It keeps its place in the lock's
// line, but is snoozed, which frees its worker and spends no attempt. Shortly
// before its turn it is moved to the front of its queue. River fetches at most
// once in each FetchCooldown, so a short one keeps busy locks from idling.
// [RecordOf] tells a parked job from one that its worker snoozed.
//
// # Insert order
//
// Workers race to the lock, and a retry goes to the back of its line. With
// [core.PolicyOrdered], a job instead starts only when the earlier jobs of its
// name have succeeded, or are discarded, cancelled or deleted. Every client that
// inserts the jobs then needs the middleware in its Config, with the same key and
// options as the workers'. Call [Middleware.CreateOrderIndexes] after River's
// migrations. [core.PolicyLatest] also skips a job if a later one of its kind
// waits, and [WithHaltOnFailure] has a discarded job hold up the later ones.
//
// An ordered job's success is recorded when the code inside this middleware
// returns nil, so put it outside any that can fail after the worker.
//
// # Running
//
// The worker's context ends with the lease. [context.Cause] tells why, and so
// does the error that River records. [core.FromContext] gives the lease and its
// fencing token. Time spent waiting does not count towards JobTimeout.
package riverlock
