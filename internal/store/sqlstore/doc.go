// Package sqlstore keeps locks in a SQL database, under the rules of package queue. The
// public packages in store/ each give it a [Database].
//
// A batch of operations is one short transaction, in two exchanges with the database.
// The first locks the names, and reads the clock and the locks (txn.go). The rules then
// run in memory (lock.go), and the second writes what changed and commits.
//
// A [Table] keeps values that expire, which are idempotency records or cache entries, in a
// database of the same kind (table*.go).
//
// Statements have no parameters, so they need no preparing and pass through any pooler.
// Every text in them is a hexadecimal literal, and comes back as hexadecimal. The one
// exception is the read of a single value: see [Preparer].
package sqlstore
