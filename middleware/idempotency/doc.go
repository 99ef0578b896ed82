// Package idempotency carries out an HTTP request once, however often a client sends it.
// It follows the IETF draft on the Idempotency-Key header.
//
//	guard := idempotency.New(locks, rdb, userID)
//	mux.Handle("POST /payments", guard(http.HandlerFunc(pay)))
//
// The first request with a key runs, and its reply is stored in Redis. A later one gets
// that reply, with the header "Idempotent-Replayed: true". One that comes while the first
// is running waits for its reply, on any server.
//
// It fails closed. While Redis or the locks are unavailable the answer is 503, and the
// handler does not run. If a request's outcome is unknown, as after a crash, a repeat gets
// 500 and does not run either, unless [WithRerun] allows that.
//
// Redis can lose a record, through a restart or a failover, and the request then runs again.
// For money, also store [ID] in the transaction that moves it.
package idempotency
