package sqlstore

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

func readVersion(ctx context.Context, db Database, conn Conn) (version int, _ error) {
	scan := func(row Row) { version = int(row.time(0)) }
	err := conn.Run(ctx, []Statement{{SQL: "SELECT version FROM " + db.Table(schemaTable), Scan: scan}})
	return version, err
}

// Migrate runs script between before and after, unless db has the tables already. The
// script's statements each end with a semicolon and a newline.
func Migrate(ctx context.Context, db Database, before []string, script string, after ...string) error {
	var version int
	conn, err := db.Connect(ctx)
	if err == nil {
		version, err = readVersion(ctx, db, conn)
		conn.Close(false)
	}
	switch {
	case err == nil && version >= SchemaVersion:
		return checkSchema(version)
	case err != nil && db.Classify(err) != NoSchema && db.Classify(err) != Contention:
		return fmt.Errorf("qlock: read the version of the tables: %w", err)
	}
	var statements []Statement
	for _, sql := range slices.Concat(before, strings.Split(strings.TrimSuffix(script, ";\n"), ";\n"), after) {
		statements = append(statements, Statement{SQL: sql})
	}
	conn, err = db.Connect(ctx)
	if err == nil {
		err = conn.Run(ctx, statements)
		conn.Close(err != nil)
	}
	if err != nil {
		return fmt.Errorf("qlock: create the tables: %w", err)
	}
	return nil
}
