package core

import (
	"cmp"
	"slices"
)

// WithAlso takes the lock name too, with opts as its own options, and may be repeated. All
// are taken in sorted order as by [Client.AcquireAll], and make one lease. A name that
// comes twice is taken once, on the terms of its first mention.
//
// The lock has the call's [WithWait] and [WithMetadata] unless opts have their own. TTLs
// count from the last grant. [FailOpen] applies only if every lock has it.
func WithAlso(name string, opts ...Option) Option {
	opts = slices.Clone(opts)
	return func(o *options) { o.also = append(o.also, alsoOption{name: name, given: opts}) }
}

type alsoOption struct {
	name    string
	given   []Option
	options *options // set by applyAlso
}

func (o *options) applyAlso() error {
	for i, also := range o.also {
		own := &options{wait: o.wait, waitBounded: o.waitBounded}
		if err := cmp.Or(checkName(also.name), own.apply(also.given)); err != nil {
			return err
		}
		if len(own.also) > 0 {
			return invalid("WithAlso(%q): its options cannot have a WithAlso", also.name)
		}
		if own.metadata == nil {
			own.metadata = o.metadata
		}
		o.also[i].options = own
	}
	return nil
}

// failsOpen reports whether all of the call's locks may be done without.
func (o *options) failsOpen() bool {
	return o.failOpen && !slices.ContainsFunc(o.also, func(also alsoOption) bool { return !also.options.failOpen })
}

// wanted is one of a call's locks.
type wanted struct {
	name    string
	options *options
}

// locks appends those of a call for names to buf, in the order in which to take them.
func (o *options) locks(buf []wanted, names []string) []wanted {
	for _, name := range names {
		buf = append(buf, wanted{name, o})
	}
	for _, also := range o.also {
		buf = append(buf, wanted{also.name, also.options})
	}
	slices.SortStableFunc(buf, func(a, b wanted) int { return cmp.Compare(a.name, b.name) })
	return slices.CompactFunc(buf, func(a, b wanted) bool { return a.name == b.name })
}
