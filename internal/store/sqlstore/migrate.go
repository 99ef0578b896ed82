package sqlstore

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/queuedlock/qlock/internal/slicex"
	"github.com/queuedlock/qlock/internal/store/driver"
)

func selectVersion(db Database) string { return "SELECT version FROM " + db.Table(schemaTable) }

// versionIn reads the result of [selectVersion]. It is 0 without a row.
func versionIn(rows []Row) int {
	if len(rows) == 0 {
		return 0
	}
	return int(rows[len(rows)-1].time(0))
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
	rows, err := Query(ctx, db, selectVersion(db))
	version := versionIn(rows)
	if err == nil {
		err = probeValueTables(ctx, db)
	}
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
	all := slices.Concat(m.Before, strings.Split(strings.TrimSuffix(script, ";\n"), ";\n"), m.After)
	if err := runOn(ctx, db, slicex.Map(all, func(sql string) Statement { return Statement{SQL: sql} })...); err != nil {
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
	if err := probeValueTables(ctx, db); err != nil {
		return explainAs(db, classify(db, err), err)
	}
	return nil
}

func probeValueTables(ctx context.Context, db Database) error {
	_, err := Query(ctx, db, "SELECT 1 FROM "+db.Table(string(Replies))+", "+db.Table(string(Cache))+" WHERE 1 = 0")
	return err
}

// Query runs a query on a connection of the pool, and returns the driver's error as it is.
func Query(ctx context.Context, db Database, query string) (rows []Row, err error) {
	err = runOn(ctx, db, queryInto(&rows, query))
	return rows, err
}

func runOn(ctx context.Context, db Database, statements ...Statement) error {
	conn, err := db.Connect(ctx)
	if err != nil {
		return err
	}
	err = conn.Run(ctx, statements)
	conn.Close(err != nil && len(statements) > 1) // a script may have left it in a transaction
	return err
}
