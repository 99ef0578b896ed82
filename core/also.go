package core

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// maxAlso bounds a call's further locks. A job's place in each line names all its other
// locks, so the cost of parking it grows with the square of their number.
const maxAlso = 100

// WithAlso takes the lock name too, with opts as its own options, and may be given up to
// 100 times. All are taken in sorted order as by [Client.AcquireAll], and make one lease.
// A name that comes twice is taken once, with the stricter of each term.
//
// The lock has the call's wait and metadata unless opts have their own. It has none of the
// call's other options, nor of those from [WithDefaults]. TTLs count from the last grant.
// [FailOpen] applies only if every lock has it.
func WithAlso(name string, opts ...Option) Option {
	opts = slices.Clone(opts)
	return func(o *options) { o.also = append(o.also, alsoOption{name: name, given: opts}) }
}

type alsoOption struct {
	name    string
	given   []Option
	options *options // set by resolveAlso
}

func (o *options) resolveAlso() error {
	if len(o.also) > maxAlso {
		return invalid("WithAlso: %d further locks, and at most %d are allowed", len(o.also), maxAlso)
	}
	for i, also := range o.also {
		own := &options{wait: o.wait, waitBounded: o.waitBounded, try: o.try}
		if err := cmp.Or(checkName(also.name), own.apply(also.given), own.finish()); err != nil {
			return err
		}
		if len(own.also) > 0 {
			return invalid("WithAlso(%q): its options cannot have a WithAlso", also.name)
		}
		if own.metadata == nil {
			own.metadata = o.metadata
		}
		o.alwaysSample = o.alwaysSample || own.alwaysSample // a call is sampled as a whole
		o.also[i].options = own
	}
	return nil
}

// failsOpen reports whether all the locks of a call for names may be done without.
func (o *options) failsOpen(names []string) bool {
	needed := func(also alsoOption) bool { return !also.options.failOpen }
	return (o.failOpen || len(names) == 0) && !slices.ContainsFunc(o.also, needed)
}

// stricter returns terms for one lock that keep to both a and b.
func stricter(a, b *options) *options {
	if a == b {
		return a
	}
	both := &options{
		weight:   max(a.weight, b.weight),
		priority: min(a.priority, b.priority),
		random:   a.random && b.random,
		reentry:  min(a.reentry, b.reentry), // the strategies are declared from the strictest on
		rate:     slower(a.rate, b.rate),
		metadata: map[string]string{},
	}
	both.ttl, both.timed = least(a.ttl, a.timed, b.ttl, b.timed)
	both.wait, both.waitBounded = least(a.wait, a.waitBounded, b.wait, b.waitBounded)
	both.maxQueue, both.queueBounded = least(a.maxQueue, a.queueBounded, b.maxQueue, b.queueBounded)
	both.limit, _ = least(a.limit, a.limit != 0, b.limit, b.limit != 0)
	if both.limit != 0 {
		both.weight = min(both.weight, both.limit) // the whole limit keeps everyone else out
	}
	maps.Copy(both.metadata, b.metadata)
	maps.Copy(both.metadata, a.metadata)
	return both
}

// least returns the lower of the bounds that are set, and whether either is.
func least[T int | time.Duration](a T, aSet bool, b T, bSet bool) (T, bool) {
	if aSet && (!bSet || a < b) {
		return a, true
	}
	return b, bSet
}
