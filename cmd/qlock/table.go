package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/queuedlock/qlock/internal/report"
	"github.com/queuedlock/qlock/internal/slicex"
)

// output prints v as JSON if that was asked for, and otherwise for people.
func output[T any](a *app, v T, forPeople func(io.Writer, T)) error {
	if a.json {
		return report.WriteJSON(os.Stdout, v)
	}
	var text strings.Builder
	forPeople(&text, v)
	_, err := os.Stdout.WriteString(text.String())
	return err
}

// table aligns rows under a header, and leaves out the columns that are empty
// throughout. The cells must be safe to print.
func table(w io.Writer, header []string, rows [][]string) {
	aligned := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	var used []int
	for column := range header {
		if slices.ContainsFunc(rows, func(row []string) bool { return row[column] != "" }) {
			used = append(used, column)
		}
	}
	for _, row := range append([][]string{header}, rows...) {
		cells := slicex.Map(used, func(column int) string { return cmp.Or(row[column], "-") })
		fmt.Fprintln(aligned, strings.Join(cells, "\t"))
	}
	_ = aligned.Flush()
}

// printRest says how many rows were left out, if any were.
func printRest(w io.Writer, total, shown int) {
	if total > shown {
		fmt.Fprintf(w, "and %s more\n", report.Number(total-shown))
	}
}
