// Package dashboard serves a live web page of the locks in use: a searchable
// list with the longest lines first, and for each lock its holders, its line and
// what that line is waiting for. A name whose ordered jobs wait for an earlier one
// is listed even while nobody holds its lock, and halted names come first.
//
//	mux.Handle("/admin/locks", requireAdmin(dashboard.New(locks)))
//
// The handler ignores the request's path and embeds its assets, so it mounts
// anywhere, with or without [net/http.StripPrefix].
//
// It has no login of its own, and shows lock names, host names and metadata to
// whoever reaches it. It changes nothing unless [WithUnlock] is given.
//
// # Cost
//
// All viewers share one background scan of Redis, which rests twice as long as
// it works, and keeps only the first hundred locks of each search. The scan
// starts with the first viewer, and ends five seconds after the last one, or
// when the client is closed.
//
// # JSON
//
// The query "?format=json" gives the list, with "&q=TEXT" a search, and with
// "&lock=NAME" one lock. A list is marked "complete" once a whole scan is behind
// it; until then, ask again. While Redis is down, or refuses the client, the
// status is 503.
package dashboard
