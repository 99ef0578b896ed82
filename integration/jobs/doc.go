// Package jobs tests the job middlewares end to end. Each scenario runs on asynq
// and on River with PostgreSQL. Those that depend on the database also run on SQLite.
package jobs
