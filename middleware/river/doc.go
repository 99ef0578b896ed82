// Package riverlock makes River jobs take turns on a queued lock.
//
// A key function names each job's lock. Jobs with one name run one at a time,
// in the order in which they reached the lock, on any number of clients:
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
// # Running
//
// The worker's context ends with the lease. [context.Cause] tells why, and so
// does the error that River records. [core.FromContext] gives the lease and its
// fencing token. Time spent waiting does not count towards JobTimeout.
package riverlock
