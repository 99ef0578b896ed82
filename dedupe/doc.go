// Package dedupe is a typed cache on Redis or a SQL database that loads a missing
// value once, however many callers in however many processes ask for it.
//
//	reports := dedupe.New[Report](locks, rdb, "reports", dedupe.WithTTL(time.Minute))
//	report, err := reports.Get(ctx, id, func(ctx context.Context) (Report, error) {
//		return buildReport(ctx, id)
//	})
//
// [Open] gives the same cache on PostgreSQL, MySQL or SQLite.
//
// A hit is one read and takes no lock. On a miss one caller runs its loader, and
// the others get that value, or that failure, as soon as there is one. If the
// loading process dies, another takes over.
//
// [Cache.GetMany] does the same for the keys of a whole page, with one round trip
// and one call of its loader. [NewInMemory] gives unit tests a cache without a server.
//
// # Invalidation
//
// A [Cache.Get] that starts after a [Cache.Delete] or [Cache.Set] has returned,
// in any process, never gets a value whose load began before it. Change the
// source first, then delete the key. [Group.DeleteAll] does that for a set of keys,
// such as a tenant's. [WithLocal] trades some of this promise for speed.
//
// # Keeping callers off the slow path
//
// [WithStaleWhileRefresh] answers with an expired value while one caller
// replaces it, [WithEarlyRefresh] replaces a busy value before it expires, and
// [WithJitter] keeps values that were stored together from expiring together.
// [WithStaleOnError] falls back on an expired value when the loader fails, and
// a loader that returns [ErrNotFound] has that answer cached too.
//
// # Outages
//
// Without its server, Get still answers: each process loads for itself, one load per
// key at a time, and stores nothing until the server is back.
package dedupe
