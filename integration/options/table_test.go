package options

import (
	"flag"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
)

func TestMain(m *testing.M) {
	logging.Disable()
	// The cells mostly wait. The command line still overrides this.
	if err := flag.Set("test.parallel", "12"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

// The columns of the table. The policies have one for each job system.
const (
	do       column = "Do"
	acquire  column = "Acquire"
	overHTTP column = "HTTP"
	wait     column = "PolicyWait"
	skip     column = "PolicySkip"
	coalesce column = "PolicyCoalesce"
	ordered  column = "PolicyOrdered"
	latest   column = "PolicyLatest"
	replace  column = "PolicyReplace"
)

type column string

var policies = map[column]core.Policy{
	wait: core.PolicyWait, skip: core.PolicySkip, coalesce: core.PolicyCoalesce,
	ordered: core.PolicyOrdered, latest: core.PolicyLatest, replace: core.PolicyReplace,
}

// row is one option. It must work in each column that is not in refused or overridden.
type row struct {
	// opts has the option last, after those that it needs.
	opts   []core.Option
	client []core.ClientOption
	// forCell gives an option that differs from cell to cell.
	forCell func(*cell) core.Option
	// outage gives the entry point a client whose store does not answer.
	outage bool
	// works reports whether the option has its effect.
	works func(*cell) bool
	// refused has a part of the message.
	refused map[column]string
	// overridden has the same for a warning, where the policy takes the option's place.
	overridden map[column]string
}

func with(opts ...core.Option) []core.Option { return opts }

const alsoRefusal = "WithAlso does not go with core.PolicySkip or core.PolicyCoalesce"

const aloneWarning = "holds its lock alone"

var exclusive = map[column]string{ordered: aloneWarning, latest: aloneWarning, replace: aloneWarning}

func everywhere(refusal string) map[column]string {
	all := map[column]string{do: refusal, acquire: refusal, overHTTP: refusal}
	for policy := range policies {
		all[policy] = refusal
	}
	return all
}

var table = map[string]row{
	"WithTTL": {opts: with(core.WithTTL(ttl)), works: endsTheContext},
	"WithWait": {
		opts: with(core.WithWait(patience)), works: givesUp,
	},
	"WithMaxWaiters": {
		opts: with(core.WithMaxWaiters(0)), works: findsTheLineFull,
	},
	"WithPriority": {opts: with(core.WithPriority(2)), works: goesFirst},
	"WithRandomOrder": {
		opts: with(core.WithRandomOrder()), works: passesEarlierWaiters,
		overridden: map[column]string{skip: "WithRandomOrder does not apply"},
	},
	"WithLimit": {
		opts: with(core.WithLimit(2)), works: runsBeside(core.WithLimit(2)),
		overridden: exclusive,
	},
	"WithWeight": {
		opts: with(core.WithLimit(3), core.WithWeight(2)), works: leavesOneOfThree,
		overridden: exclusive,
	},
	"Shared": {
		opts: with(core.Shared()), works: runsBeside(core.Shared()),
		overridden: exclusive,
	},
	"WithRate":  {opts: with(hourly), works: runsAtOnce(1)},
	"WithBurst": {opts: with(hourly, core.WithBurst(2)), works: runsAtOnce(2)},
	"WithAlso": {
		opts: with(core.WithAlso(furtherLock, core.Shared())), works: holdsTheFurtherLock,
		refused: map[column]string{skip: alsoRefusal, coalesce: alsoRefusal},
	},
	"WithAliases":  {forCell: func(c *cell) core.Option { return core.WithAliases(c.alias()) }, works: holdsTheAlias},
	"WithReentry":  {opts: with(core.WithReentry(core.ReentryPass)), works: reenters},
	"WithMetadata": {opts: with(core.WithMetadata(label)), works: showsInTheListing},
	"WithoutDefaults": {
		opts: with(core.WithoutDefaults()), works: lacksTheDefaults,
		client: []core.ClientOption{core.WithDefaults(core.WithMetadata(label))},
	},
	"AlwaysSample": {
		opts: with(core.AlwaysSample()), works: isObserved,
		client: []core.ClientOption{core.WithSampling(0)},
	},
	"FailOpen": {
		opts: with(core.FailOpen()), works: runsUnlocked, outage: true,
		client:  []core.ClientOption{core.WithBreaker(core.Breaker{Timeout: 100 * time.Millisecond})},
		refused: map[column]string{acquire: "FailOpen works only with Do"},
	},
	"WithGuard": {opts: with(core.WithGuard(time.Hour)), refused: everywhere("WithGuard works only with Campaign")},
}

func TestEveryOptionAtEveryEntryPoint(t *testing.T) {
	stage := newStage(t)
	for option, row := range table {
		for _, entry := range stage.entries {
			name := cellName(option, entry.name)
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				row.check(stage.newCell(t, name, row), entry)
			})
		}
	}
}

func cellName(option, entry string) string { return option + "/" + entry }

func (r row) check(c *cell, e entry) {
	if r.forCell != nil {
		r.opts = with(r.forCell(c))
	}
	refusal := c.open(e, r.opts)
	if cause, refused := r.refused[e.column]; refused {
		if refusal == nil {
			refusal = c.result(c.request(c.lock))
		}
		if refusal == nil || !strings.Contains(refusal.Error(), cause) {
			c.Fatalf("got %v, want a refusal with %q", refusal, cause)
		}
		return
	}
	expect.OK(c, refusal)
	warning, overridden := r.overridden[e.column]
	expect.Equal(c, "the option has its effect", r.works(c), !overridden)
	if overridden {
		expect.Equal(c, "warnings", c.logs.FilterMessageSnippet(warning).Len(), 1)
	}
}
