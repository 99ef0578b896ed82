package core

import (
	"cmp"
	"fmt"
	"slices"
)

// Resolve checks a request as [Client.Do] would, with the client's defaults, but does no
// I/O. It returns the names of the locks that the request takes, in sorted order, or
// [ErrInvalid]. With an empty name it checks the options alone, so that a constructor can
// refuse bad ones early.
func (c *Client) Resolve(name string, opts ...Option) ([]string, error) {
	var o options
	if err := c.resolve(&o, opts); err != nil {
		return nil, err
	}
	locks, err := o.locks(nil, mainNames(name))
	names := make([]string, len(locks))
	for i, lock := range locks {
		names[i] = lock.name
	}
	return names, err
}

// CheckPolicy returns [ErrInvalid] if a job with the policy cannot have opts. It logs a warning if the
// policy overrides one of them. It is for a middleware's constructor.
func (c *Client) CheckPolicy(policy Policy, opts ...Option) error {
	var resolved, given options
	if err := cmp.Or(c.resolve(&resolved, opts), given.apply(opts)); err != nil {
		return err
	}
	switch {
	case policy.IsOrdered() && (given.limit != 1 || given.weight != 1 || given.shared):
		c.misconfigured.Warn("an ordered job holds its lock alone, so WithLimit, WithWeight and Shared do not apply to it")
	case policy == PolicySkip && given.random:
		c.misconfigured.Warn("a job under PolicySkip is skipped for any waiter, so WithRandomOrder does not apply to it")
	}
	return checkPolicy(policy, &resolved)
}

// checkPolicy returns an error if no job can run with the policy and o.
func checkPolicy(policy Policy, o *options) error {
	switch {
	case policy < PolicyWait || policy > PolicyReplace:
		return invalid("unknown policy %d", policy)
	case len(o.also) > 0 && policy.Skips():
		return invalid("WithAlso does not go with core.PolicySkip or core.PolicyCoalesce: " +
			"a job in the way at a further lock does other work")
	}
	return nil
}

// mainNames is for a call that may have only further locks, and then has an empty name.
func mainNames(name string) []string {
	if name == "" {
		return nil
	}
	return []string{name}
}

// resolve is the one way from a call's options to its terms. From the weakest to the
// strongest, those come from a middleware's fallback, the client's defaults, opts and last.
func (c *Client) resolve(o *options, opts []Option, last ...Option) error {
	if err := o.apply(c.config.defaults, opts, last); err != nil {
		return err
	}
	if o.noDefaults && len(c.config.defaults) > 0 {
		*o = options{}
		_ = o.apply(opts, last) // they have been applied once without an error
	}
	if fallback := o.extra.Fallback; fallback != nil {
		if !o.waitBounded {
			o.wait, o.waitBounded = fallback.Wait, true
		}
		if !o.queueBounded {
			o.maxQueue, o.queueBounded = fallback.MaxWaiters, true
		}
	}
	if err := o.finish(); err != nil {
		return err
	}
	if o.guardSet && !o.campaign {
		return errGuard
	}
	return o.resolveAlso()
}

// checkDefaults returns an error unless a call with no options of its own can have defaults.
func checkDefaults(defaults []Option) error {
	var o options
	if err := cmp.Or(o.apply(defaults), o.finish()); err != nil {
		return fmt.Errorf("WithDefaults: %w", err)
	}
	if o.failOpen || o.guardSet || len(o.also)+len(o.aliases) > 0 {
		return invalid("WithDefaults: WithAliases, FailOpen, WithGuard and WithAlso are for single calls")
	}
	return nil
}

// wanted is one of a call's locks.
type wanted struct {
	name    string
	options *options
	alias   bool // only as another spelling of a name that the call has given
}

// locks appends those of a call for names to buf, each once and in the order in which to
// take them.
func (o *options) locks(buf []wanted, names []string) ([]wanted, error) {
	for _, name := range names {
		buf = o.mention(buf, name)
	}
	for _, also := range o.also {
		buf = also.options.mention(buf, also.name)
	}
	slices.SortStableFunc(buf, func(a, b wanted) int { return cmp.Compare(a.name, b.name) })
	locks := buf[:0]
	for _, lock := range buf {
		if err := checkName(lock.name); err != nil {
			return nil, err
		}
		if len(locks) == 0 || locks[len(locks)-1].name != lock.name {
			locks = append(locks, lock)
			continue
		}
		earlier := &locks[len(locks)-1]
		earlier.options, earlier.alias = stricter(earlier.options, lock.options), earlier.alias && lock.alias
		if err := checkMetadata(earlier.options.metadata); err != nil {
			return nil, err
		}
	}
	return locks, nil
}

// mention appends name and its aliases to buf, on the terms o.
func (o *options) mention(buf []wanted, name string) []wanted {
	buf = append(buf, wanted{name: name, options: o})
	for _, alias := range o.aliases {
		buf = append(buf, wanted{name: alias, options: o, alias: true})
	}
	return buf
}

// naming returns the name that the lease of a call for names has, and the lock whose token it
// has. Tokens of different locks do not compare, so that is the one which all spellings take.
func (o *options) naming(names []string) (name, tokenLock string) {
	if len(names) > 0 {
		name = names[0]
	} else {
		name, o = o.also[0].name, o.also[0].options
	}
	if aliases := o.aliases; len(aliases) > 0 {
		return name, aliases[len(aliases)-1]
	}
	return name, name
}
