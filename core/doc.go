// Package core provides fair, queued distributed locks, on Redis or a SQL database.
//
// Make one [Client] per process with [New] or [Open], and run work under a lock with
// [Client.Do]:
//
//	err := locks.Do(ctx, "account:7", func(ctx context.Context) error {
//		return charge(ctx)
//	}, core.WithTTL(time.Minute))
//
// The store is where the locks are kept. A lock's line is the callers that wait for it, and a
// lease is a hold on it. The liveness timeout, 10 s by default, is how long a lease outlives
// its process.
//
// Callers are served in the order in which they reached the lock. A release
// hands the lock straight to the next of them. The client renews what it holds in
// the background; if a process dies, its locks pass on after one liveness timeout.
// If Redis may have lost data, it grants nothing until any holder that it forgot has stopped.
//
// # Watch the context
//
// A lock can end before the work does: its TTL runs out, the store becomes
// unreachable, or an operator forces it open. The work's context is then
// cancelled, and [context.Cause] gives [ErrExpired], [ErrLost] or [ErrClosed].
// Work that cannot stop in time should pass [Lease.Token] to the resource it
// writes to, and the resource should refuse tokens older than one it has seen.
//
// # Kinds of lock
//
// Every kind is a request in the same line, so kinds mix on one name:
// semaphores ([WithLimit], [WithWeight]), readers ([Shared]), priorities
// ([WithPriority]), several names at once ([Client.AcquireAll]), leases that
// outlive their process ([Lease.Detach]) and leaders ([Client.Campaign]).
//
// [WithRate] spaces the grants of any kind, [Client.Pause] stops them for a time, and
// [WithAlso] adds a lock with options of its own.
//
// # Seeing and managing
//
// [Client.Inspect], [Client.Locks] and [Client.Clients] show who holds and who
// waits. [Client.Evict], [Client.ForceUnlock] and [Client.Clear] step in. An
// [Observer] hears of every step that a request takes.
//
// # Jobs
//
// To park a job is to return it to its queue while it keeps its place in line, and to wake it
// is to have it delivered again. A [Parker] does both, so that a waiting job does not keep a
// worker. The asynq and River middlewares are built on it.
//
// Jobs do not reach their lock in the order in which they were enqueued.
// [PolicyOrdered], [PolicyLatest] and [PolicyReplace] keep that order, through retries
// and crashes. It is stored in the job system, behind a [jobdriver.Sequencer], and
// [Client.Sequences] shows which job each name waits for.
//
// # Testing
//
// [NewInMemory] gives the same client without a server, for unit tests.
package core
