package memstore

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/queuedlock/qlock/internal/store"
)

// summaries is sorted by lock and namespace.
type summaries []store.Summary

func bySubject(a, b store.Summary) int {
	return cmp.Or(cmp.Compare(a.Lock, b.Lock), cmp.Compare(a.Namespace, b.Namespace))
}

func (all *summaries) put(op store.PutSummaries, now store.Time) (replaced []store.Summary) {
	for _, s := range op.Summaries {
		i, found := slices.BinarySearchFunc(*all, s, bySubject)
		if found {
			replaced = append(replaced, (*all)[i])
			if (*all)[i].StandsFor(s, now) {
				continue
			}
			*all = slices.Delete(*all, i, i+1)
		}
		if s.At = now; s.Text != "" {
			*all = slices.Insert(*all, i, s)
		}
	}
	return replaced
}

func (all summaries) list(op store.ListSummaries) (page []store.Summary, cursor string) {
	const subject = "%q %q"
	var after store.Summary
	_, _ = fmt.Sscanf(op.After, subject, &after.Lock, &after.Namespace) // the first page has none
	for _, s := range all {
		if len(page) < op.Count && strings.HasPrefix(s.Lock, op.Prefix) && bySubject(s, after) > 0 {
			page, cursor = append(page, s), fmt.Sprintf(subject, s.Lock, s.Namespace)
		}
	}
	return page, cursor
}
