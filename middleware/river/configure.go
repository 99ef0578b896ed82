package riverlock

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"

	"github.com/queuedlock/qlock/middleware/internal/joblock"
)

const (
	// fetchCooldown replaces River's 100 ms. Parking a job and waking it each take a fetch.
	fetchCooldown = 10 * time.Millisecond
	// pollInterval is for a client that gets no notifications, and so finds a woken job by polling.
	pollInterval = 50 * time.Millisecond
)

// Configure returns a copy of cfg, for [river.NewClient], with all that the middleware needs:
//
//   - The middleware is in Middleware. Unless you have listed it, it goes in front of your own.
//   - ErrorHandler and Logger are yours, or River's defaults, and also tell the middleware how a
//     job ends. The next ordered job then need not wait for River to store that.
//   - ID, unless you set it, shows whether a middleware has an ordered policy. So call Configure
//     once for each client.
//   - FetchCooldown is 10 ms unless you set it.
//   - FetchPollInterval is 50 ms unless you set it, with PollOnly or a driver that has no listener.
//
// It also takes cfg.Schema for the middleware's, and lets half of each queue's MaxWorkers
// wait for locks in their workers, unless [core.WithWaitSlots] gave a number. Set your own fields
// before you call it. One call serves every other Middleware that cfg lists. It panics if cfg.Schema
// contradicts [WithSchema] or an earlier call.
func (m *Middleware) Configure(cfg *river.Config) *river.Config {
	var configured river.Config
	if cfg != nil {
		configured = *cfg
	}
	hooks := hookOutcomes(&configured)
	for _, each := range append(listedIn(&configured), m) {
		if err := each.learn(&configured); err != nil {
			panic(fmt.Errorf("riverlock: %w", err))
		}
		each.configured.Store(true)
		each.noteUse()
		each.addTo(&configured, hooks)
	}
	return &configured
}

// listedIn returns the lock middlewares that work cfg's jobs.
//
//nolint:staticcheck // a Config may still have the deprecated list
func listedIn(cfg *river.Config) (found []*Middleware) {
	add := func(listed rivertype.Middleware) {
		if m, ok := listed.(*Middleware); ok {
			found = append(found, m)
		}
	}
	for _, listed := range cfg.Middleware {
		add(listed)
	}
	for _, listed := range cfg.WorkerMiddleware {
		add(listed)
	}
	return found
}

// learn takes what the middleware needs to know from cfg, and sets its id and its timing.
func (m *Middleware) learn(cfg *river.Config) error {
	if m.settings.Policy.IsOrdered() && (cfg.ID == "" || showsOrder(cfg.ID)) {
		cfg.ID = orderedID()
	}
	cfg.FetchCooldown = cmp.Or(cfg.FetchCooldown, fetchCooldown)
	cooldown := cfg.FetchCooldown
	for _, queue := range cfg.Queues {
		cooldown = max(cooldown, queue.FetchCooldown)
	}
	if cfg.PollOnly || !m.hasListener {
		cfg.FetchPollInterval = cmp.Or(cfg.FetchPollInterval, max(pollInterval, cooldown)) // River refuses one below the cooldown
	}
	if len(cfg.Queues) > 0 {
		m.pollsOften.Store(cfg.FetchPollInterval > 0 && cfg.FetchPollInterval <= 2*pollInterval)
	}
	return m.setSchema(cfg.Schema)
}

// setSchema has the middleware work on the jobs of a client's schema, and start up.
func (m *Middleware) setSchema(schema string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	old := m.current.Load()
	switch {
	case schema == "" || schema == old.table.schema: // without one, the search path may lead to ours
		old.use()
		return nil
	case old.table.schema != "":
		return joblock.Invalid("the Config has the schema %q, but the middleware has %q", schema, old.table.schema)
	}
	in, err := m.install(schema)
	if err != nil {
		return err
	}
	old.stop()
	m.current.Store(in.use())
	return nil
}

// addTo puts hooks outermost in cfg's middleware, and m next unless it is listed.
//
//nolint:staticcheck // River refuses a Config that has both its deprecated lists and the new one
func (m *Middleware) addTo(cfg *river.Config, hooks *outcomeHooks) {
	if len(cfg.WorkerMiddleware) == 0 && len(cfg.JobInsertMiddleware) == 0 {
		cfg.Middleware = withOutermost[rivertype.Middleware](withOutermost[rivertype.Middleware](cfg.Middleware, m), hooks)
		return
	}
	cfg.JobInsertMiddleware = withOutermost[rivertype.JobInsertMiddleware](cfg.JobInsertMiddleware, m)
	cfg.WorkerMiddleware = withOutermost[rivertype.WorkerMiddleware](withOutermost[rivertype.WorkerMiddleware](cfg.WorkerMiddleware, m), hooks)
}

// withOutermost returns a list that has item, in front unless it was there. The hooks of an
// earlier call to Configure are left out, since the new ones serve every middleware.
func withOutermost[T rivertype.Middleware](list []T, item T) []T {
	list = slices.DeleteFunc(slices.Clone(list), func(other T) bool {
		_, isHooks := rivertype.Middleware(other).(*outcomeHooks)
		return isHooks
	})
	if slices.ContainsFunc(list, func(other T) bool { return rivertype.Middleware(other) == rivertype.Middleware(item) }) {
		return list
	}
	return slices.Insert(list, 0, item)
}
