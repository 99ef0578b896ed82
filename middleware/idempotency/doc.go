// Package idempotency carries out an HTTP request once, however often a client sends it.
// It follows the IETF draft on the Idempotency-Key header.
//
//	guard := idempotency.Open(locks, postgres.New(pool), userID, idempotency.WithTransaction())
//	mux.Handle("POST /payments", guard(http.HandlerFunc(pay)))
//
// The first request with a key runs, and its reply is stored. A later one gets that reply,
// with the header "Idempotent-Replayed: true". One that comes while the first is running
// waits for its reply, on any server.
//
// With [WithTransaction], the handler works in the transaction that [Tx] gives it, and the
// reply is committed with that work. Use this form for money. [Open] without it, and [New]
// on Redis, are for work that is not in that database.
//
// It fails closed. While the replies or the locks are unavailable the answer is 503, and the
// handler does not run. Without a transaction a request's outcome can be unknown, as after a
// crash. A repeat then gets 500 and does not run either, unless [WithRerun] allows that.
package idempotency
