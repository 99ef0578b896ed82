package demo

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/queuedlock/qlock/core"
)

const chartWidth = 60

// draw prints a row for each lock, with a bar for each hold. holds must be in
// the order in which they ended.
func draw(out io.Writer, holds []hold) {
	total := holds[len(holds)-1].to
	column := func(at time.Duration) int { return int(at * chartWidth / total) }
	rows := map[string]string{}
	for _, h := range holds {
		fill := "="
		if h.cause != nil {
			fill = "x"
		}
		row := fmt.Sprintf("%-*s[%d", column(h.from), rows[h.LockName()], h.Number)
		rows[h.LockName()] = row + strings.Repeat(fill, max(column(h.to)-len(row)-1, 0)) + "]"
	}
	fmt.Fprintf(out, "\n%-14s0s%*.2fs\n", "", chartWidth-3, total.Seconds())
	for _, lock := range slices.Sorted(maps.Keys(rows)) {
		fmt.Fprintf(out, "%-14s%s\n", lock, rows[lock])
	}
}

func check(holds []hold) error {
	for i, h := range holds {
		if h.Hangs != errors.Is(h.cause, core.ErrExpired) {
			return errors.Join(fmt.Errorf("invoice %d did not end as it should", h.Number), h.cause)
		}
		for _, other := range holds[:i] {
			if other.Number == h.Number {
				return fmt.Errorf("invoice %d ran twice", h.Number)
			}
			if other.Account == h.Account && h.from < other.to && other.from < h.to {
				return fmt.Errorf("invoices %d and %d overlapped", other.Number, h.Number)
			}
		}
	}
	return nil
}
