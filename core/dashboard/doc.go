// Package dashboard serves a live web page of the locks in use. It lists them with the
// longest lines first, and finds them by words of their names or holders, or by a job's id. A lock's
// own page shows its holders, its line and what that line is waiting for. A name whose
// ordered jobs wait for an earlier one is listed even while nobody holds its lock, and
// halted names come first.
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
// All viewers share one background scan of the store, which rests twice as long as
// it works, and keeps only the first hundred locks of each search. While there is a
// search, the scan also reads every line, to look for the job. It starts with the first
// viewer, and ends five seconds after the last one, or when the client is closed.
//
// # JSON
//
// The query "?format=json" gives the list, and "&q=TEXT" searches it. A list is marked
// "complete" once a whole scan is behind it; until then, ask again.
//
// With "&lock=NAME" it gives one lock, with up to a hundred holders and as many waiters.
// There "&q=TEXT" selects them by job, client, note or token, and "&page=2" gives the next
// hundred if the reply says "more". A reply says "cut_short" if the line was too long to
// read that far in two seconds.
//
// While the store is down, or refuses the client, the status is 503.
package dashboard
