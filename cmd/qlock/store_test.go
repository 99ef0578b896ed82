//go:build unix

package main

import (
	"regexp"
	"testing"

	"github.com/queuedlock/qlock/cmd/qlock/internal/exit"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/sqltest"
)

func urlOf(db sqltest.Database) string {
	switch db.Kind {
	case sqltest.SQLite:
		return "sqlite:" + db.Addr
	case sqltest.MariaDB:
		return regexp.MustCompile(`^(.*)tcp\((.*)\)`).ReplaceAllString(db.Addr, "mysql://$1$2")
	default:
		return db.Addr
	}
}

func TestTheCommandsWorkOnEverySQLStore(t *testing.T) {
	for _, kind := range sqltest.Databases {
		t.Run(string(kind), func(t *testing.T) {
			s, db := newShell(t), kind.StartEmpty(t)
			on := func(code int, args ...string) *process {
				return s.run(code, append([]string{"--store", urlOf(db)}, args...)...)
			}
			if kind != sqltest.SQLite {
				on(exit.Unavailable, "ls").says("qlock migrate").omits("Redis")
				on(exit.Failure, "doctor").says("DANGER", "qlock migrate").omits("Redis")
			}
			on(0, "migrate").says("up to date")
			on(0, "migrate")
			locktest.Hold(t, db.Client(t), "k")
			on(0, "ls").says("k", "held")
			on(exit.Busy, "run", "--wait", "0", "k", "--", "true")
			on(exit.Usage, "run", "--replicas", "1", "k", "--", "true").says("WithReplicas")
			on(0, "unlock", "k", "--yes")
			on(0, "run", "k", "--", "true")
			if kind == sqltest.Postgres {
				on(exit.Failure, "doctor").says("synchronous_commit off")
			} else {
				on(0, "doctor").says("the tables have version 1")
			}
		})
	}
}

func TestTheStoreIsNamedOnce(t *testing.T) {
	s := newShell(t)
	s.run(0, "ls", "--store", s.url)
	s.run(exit.Usage, "ls", "--store", "sqlite:x.db", "--redis", s.url).says("either")
	s.run(exit.Usage, "migrate").says("needs no migration")
	s.run(exit.Usage, "ls", "--store", "mysql://app:se/cret@host/db").omits("cret")
	both := s.command("ls")
	both.Env = append(both.Env, "QLOCK_STORE=sqlite:x.db")
	both.start().exits(exit.Usage).says("different stores")
}
