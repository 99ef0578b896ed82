// Package postgres keeps qlock's locks in PostgreSQL.
//
//	if err := postgres.Migrate(ctx, pool); err != nil {
//		return err
//	}
//	locks, err := core.Open(postgres.New(pool))
//
// The client is the same as on Redis. It holds no connection for a lease or a waiter, and
// works through PgBouncer in transaction mode. With [New] it listens on one connection outside
// the pool. Where nothing can be heard, it polls. While the pool is full, it makes spare
// connections with the pool's settings.
//
// # Native locks
//
// [LockTx] and [LockConn] take PostgreSQL's own advisory locks, which need no tables. They
// last exactly as long as a transaction or a connection, and other programs can share
// them. They are not fenced or listed, and have nothing to do with the locks of a client.
package postgres
