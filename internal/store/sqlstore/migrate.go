package sqlstore

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/queuedlock/qlock/internal/store/driver"
)

func readVersion(ctx context.Context, db Database, conn Conn) (version int, _ error) {
	scan := func(row Row) { version = int(row.time(0)) }
	err := conn.Run(ctx, []Statement{{SQL: "SELECT version FROM " + db.Table(schemaTable), Scan: scan}})
	return version, err
}

// Migration creates the tables. Its scripts' statements each end with a semicolon and a newline.
type Migration struct {
	// Locks creates the tables of a [Store], and Values those of [OpenTable].
	Locks, Values string
	// Before and After go around the scripts that are needed.
	Before, After []string
}

// Run creates the tables that db lacks. It repeats no statement for the locks' tables, since even
// one that changes nothing would hold up the clients that are running.
func (m Migration) Run(ctx context.Context, db Database) error {
	var version int
	err := withConn(ctx, db, func(conn Conn) (err error) {
		if version, err = readVersion(ctx, db, conn); err != nil {
			return err
		}
		return probeValueTables(ctx, db, conn)
	})
	switch {
	case version > SchemaVersion:
		return checkSchema(version)
	case version == SchemaVersion && (err == nil || db.Classify(err) == Refusal): // a program with only locks needs no right to the rest
		return nil
	case err != nil && db.Classify(err) != NoSchema && db.Classify(err) != Contention:
		return fmt.Errorf("qlock: read the version of the tables: %w", err)
	case version < SchemaVersion:
		return m.create(ctx, db, m.Locks+m.Values)
	}
	err = m.create(ctx, db, m.Values)
	if err != nil && db.Classify(err) == Refusal { // nor should it fail to start for want of them
		slog.WarnContext(ctx, "qlock: the locks have their tables, but those of idempotency.Open and dedupe.Open could not be added", "error", err)
		return nil
	}
	return err
}

func (m Migration) create(ctx context.Context, db Database, script string) error {
	var statements []Statement
	for _, sql := range slices.Concat(m.Before, strings.Split(strings.TrimSuffix(script, ";\n"), ";\n"), m.After) {
		statements = append(statements, Statement{SQL: sql})
	}
	conn, err := db.Connect(ctx)
	if err == nil {
		err = conn.Run(ctx, statements)
		conn.Close(err != nil)
	}
	if err != nil {
		return fmt.Errorf("qlock: create the tables: %w", err)
	}
	return nil
}

// CheckValueTables returns an error unless the tables of [OpenTable] can be read.
func CheckValueTables(ctx context.Context, b driver.Backend) error {
	db, err := databaseOf(b)
	if err != nil {
		return err
	}
	if err := withConn(ctx, db, func(conn Conn) error { return probeValueTables(ctx, db, conn) }); err != nil {
		return explainAs(db, classify(db, err), err)
	}
	return nil
}

func probeValueTables(ctx context.Context, db Database, conn Conn) error {
	probe := func(table TableName) Statement {
		return Statement{SQL: "SELECT 1 FROM " + db.Table(string(table)) + " WHERE 1 = 0", Scan: func(Row) {}}
	}
	return conn.Run(ctx, []Statement{probe(Replies), probe(Cache)})
}

func withConn(ctx context.Context, db Database, f func(Conn) error) error {
	conn, err := db.Connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close(false)
	return f(conn)
}
