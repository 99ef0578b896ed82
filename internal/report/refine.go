package report

import (
	"context"
	"slices"

	"github.com/queuedlock/qlock/core"
)

// maxWeighed bounds the holders that are read to learn whether a semaphore has room.
const maxWeighed = 1000

// refine corrects the statuses that a lock's counts alone get wrong, by the first in its line.
func refine(ctx context.Context, locks *core.Client, l Lock) (Lock, error) {
	if l.Status != Unclaimed && (l.Status != Held || l.NextGrant == 0 || l.Holding > maxWeighed) {
		return l, nil
	}
	line, err := first(locks.Line(ctx, l.Name), 1)
	switch {
	case err != nil || len(line) == 0:
	case l.Status == Held:
		var holders []core.Request
		if holders, err = first(locks.Holders(ctx, l.Name), maxWeighed); err == nil && fits(line[0], holders) {
			l.Status = RateLimited
		}
	case line[0].WaitsFor != "":
		l.Status, l.WaitsFor = Blocked, line[0].WaitsFor
	}
	if IsUnreadable(err) {
		return NewUnreadable(l.Name, err), nil
	}
	return l, err
}

// fits reports whether the limits allow a request beside the holders. Readers have the limit 0.
func fits(r core.Request, holders []core.Request) bool {
	weight := r.Weight
	for _, holder := range holders {
		weight += holder.Weight
	}
	isFull := func(other core.Request) bool { return other.Limit != 0 && weight > other.Limit }
	return !isFull(r) && !slices.ContainsFunc(holders, isFull)
}
