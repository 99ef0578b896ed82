// Package httplock is net/http middleware that lets one request at a time work
// on a resource, across all servers, and serves the others in arrival order.
//
//	guard := httplock.New(locks, httplock.Prefix("account:", httplock.PathValue("id")))
//	mux.Handle("POST /accounts/{id}/close", guard(closeAccount))
//
// A [KeyFunc] names each request's lock. Whatever else takes a lock of that name
// waits in the same line, be it another route, a job or a call to core.Client.Do.
// Wrap the handler rather than the router, since path values and the route's
// pattern are only known after routing. With chi, use With or Group.
//
// A request waits up to 10 s, in a line of at most 256, and is then answered 429.
// If the locks' store is down it is answered 503. [WithLock] changes those limits and can
// make the lock timed or a semaphore; [WithSharedReads] lets GET requests run
// side by side; [WithErrorHandler] replaces the replies.
//
// The handler's context carries the lease, for core.FromContext, and is cancelled
// when the lease ends. The lock is freed when the handler returns or panics.
// A read of the request's body fails once the lease has ended, or the client has
// sent nothing for 30 s ([WithBodyTimeout]).
package httplock
