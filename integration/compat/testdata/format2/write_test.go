package compat

import (
	"database/sql"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/sqltest"
	"github.com/queuedlock/qlock/store/mysql"
	"github.com/queuedlock/qlock/store/postgres"
	"github.com/queuedlock/qlock/store/sqlite"
)

// writer makes a dump, whose lines are words that are quoted as in Go.
type writer struct {
	*testing.T
	prefix []string
	text   strings.Builder
}

func (w *writer) line(words ...string) {
	words = slices.Concat(w.prefix, words)
	for i := range words {
		words[i] = strconv.QuoteToASCII(words[i])
	}
	w.text.WriteString(strings.Join(words, " ") + "\n")
}

func (w *writer) time() { w.line("time", fmt.Sprint(time.Now().UnixMicro())) }

func (w *writer) save(name string) { must(w.T, os.WriteFile(name, []byte(w.text.String()), 0o644)) }

func (w *writer) redis(rdb *redis.Client, pattern string) {
	ctx := w.Context()
	for _, key := range slices.Sorted(slices.Values(rdb.Keys(ctx, pattern).Val())) {
		if strings.HasPrefix(key, "asynq:servers") || strings.HasPrefix(key, "asynq:workers") {
			continue
		}
		switch kind := rdb.Type(ctx, key).Val(); kind {
		case "string":
			w.line("set", key, rdb.Get(ctx, key).Val())
		case "zset":
			for _, z := range rdb.ZRangeWithScores(ctx, key, 0, -1).Val() {
				w.line("zadd", key, strconv.FormatFloat(z.Score, 'f', -1, 64), z.Member.(string))
			}
		case "hash":
			fields := rdb.HGetAll(ctx, key).Val()
			for _, field := range slices.Sorted(maps.Keys(fields)) {
				w.line("hset", key, field, fields[field])
			}
		case "set":
			w.line(append([]string{"sadd", key}, rdb.SMembers(ctx, key).Val()...)...)
		case "none": // it has just expired
		default:
			w.Fatalf("%s is a %s", key, kind)
		}
		if life := rdb.PTTL(ctx, key).Val(); life > 0 {
			w.line("pexpire", key, fmt.Sprint(life.Milliseconds()))
		}
	}
}

// each calls row with the values of each of the query's rows.
func (w *writer) each(db *sql.DB, query string, row func(columns, values []string)) {
	rows, err := db.QueryContext(w.Context(), query)
	must(w.T, err)
	columns, err := rows.Columns()
	must(w.T, err)
	for rows.Next() {
		scanned, targets, values := make([]sql.NullString, len(columns)), []any{}, []string{}
		for i := range scanned {
			targets = append(targets, &scanned[i])
		}
		must(w.T, rows.Scan(targets...))
		for _, value := range scanned {
			values = append(values, value.String)
		}
		row(columns, values)
	}
	must(w.T, rows.Err())
}

func (w *writer) river(kind fleet.Backend, addr string) {
	index := func(_, v []string) { w.line("river-sql", v[0]) }
	if kind == fleet.River {
		db := sqltest.Database{Kind: sqltest.Postgres, Addr: addr}.DB(w)
		w.each(db, "SELECT json_agg(river_job ORDER BY id)::text FROM river_job", func(_, v []string) { w.line("river", v[0]) })
		w.each(db, "SELECT indexdef FROM pg_indexes WHERE indexname LIKE '%qlock%'", index)
		return
	}
	db := sqltest.Database{Kind: sqltest.SQLite, Addr: addr}.DB(w)
	w.each(db, "SELECT sql FROM sqlite_master WHERE name LIKE '%qlock%'", index)
	var columns []string
	w.each(db, "SELECT name FROM pragma_table_info('river_job')", func(_, v []string) { columns = append(columns, v[0]) })
	w.each(db, "SELECT quote("+strings.Join(columns, "), quote(")+") FROM river_job", func(_, values []string) {
		w.line("river-sql", "INSERT INTO river_job ("+strings.Join(columns, ", ")+") VALUES ("+strings.Join(values, ", ")+")")
	})
}

func (w *writer) tables(db sqltest.Database) {
	switch db.Kind {
	case sqltest.Postgres:
		schema, err := postgres.SQL()
		must(w.T, err)
		w.line("sql", schema)
	case sqltest.MariaDB:
		for statement := range strings.SplitSeq(strings.TrimSuffix(strings.TrimSpace(mysql.SQL), ";"), ";\n") {
			w.line("sql", statement)
		}
	default:
		w.line("sql", sqlite.SQL)
		db.Addr += "?_pragma=busy_timeout(10000)"
	}
	for _, table := range []string{"qlock_locks", "qlock_requests", "qlock_items"} {
		w.each(db.DB(w), "SELECT * FROM "+table, func(columns, values []string) {
			w.line(append([]string{"row", table, strings.Join(columns, ", ")}, values...)...)
		})
	}
}
