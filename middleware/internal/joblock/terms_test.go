package joblock

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/testing/locktest"
)

const uuid = "6ba7b810-9dad-11d1-80b4-00c04fd430c8"

func noName(context.Context, string) (string, error) { return "", nil }

// byID takes a job for the text of its id.
func byID(ctx context.Context, job string) (string, error) {
	return FieldName(ctx, []byte(`{"id": "`+job+`"}`), "account:", "id")
}

// worker delivers jobs to a guard by hand.
type worker struct {
	*testing.T
	locks  *core.Client
	guard  *Guard[string]
	parker *core.Parker
}

func (*worker) Wake(_ context.Context, jobs []jobdriver.ParkedJob) ([]jobdriver.WakeResult, error) {
	return make([]jobdriver.WakeResult, len(jobs)), nil
}

func (*worker) WillRun(context.Context, jobdriver.ParkedJob) (bool, error) { return true, nil }

func newWorker(t *testing.T, key key, s Settings[string], defaults ...core.Option) *worker {
	t.Helper()
	w := &worker{T: t, locks: core.NewInMemory(core.WithDefaults(defaults...))}
	t.Cleanup(func() { _ = w.locks.Close() })
	var guardErr, parkerErr error
	w.guard, guardErr = NewGuard("test", w.locks, key, s)
	w.parker, parkerErr = w.locks.NewParker("test", w, core.WithWaitSlots(0), core.WithGrace(time.Hour))
	if err := errors.Join(guardErr, parkerErr); err != nil {
		t.Fatal(err)
	}
	return w
}

// deliver also returns the limit with which the handler held each of its locks.
func (w *worker) deliver(id, job string, left Place) (Outcome, map[string]int) {
	limits := map[string]int{}
	return w.guard.Run(w.Context(), w.parker, job, w.guard.Delivery("default", id, "job"), left, func(ctx context.Context) error {
		for lock, err := range w.locks.Locks(ctx, "") {
			if err != nil {
				return err
			}
			if holder := locktest.Inspect(w, w.locks, lock.Name).Holder; holder != nil && holder.Job.ID == id {
				limits[lock.Name] = holder.Limit
			}
		}
		return nil
	}), limits
}

func (w *worker) wantLimits(job string, want map[string]int) {
	w.Helper()
	if out, got := w.deliver("1", job, Place{}); out.Err != nil || !maps.Equal(got, want) {
		w.Errorf("job %q held %v, want %v; error %v", job, got, want, out.Err)
	}
}

func also(name string, opts ...core.Option) Also[string] {
	return Also[string]{Fixed[string]("test", name), opts}
}

func TestAFurtherLockHasItsOwnTermsWithOrWithoutAMainOne(t *testing.T) {
	s := Settings[string]{Also: []Also[string]{also("vendor"), also("pool", core.WithLimit(3))}}
	newWorker(t, byID, s, core.WithLimit(10)).wantLimits("7", map[string]int{"account:7": 10, "vendor": 1, "pool": 3})
	newWorker(t, noName, s, core.WithLimit(10)).wantLimits("7", map[string]int{"vendor": 1, "pool": 3})
}

func TestAFurtherLockDoesNotTakeAnothersWait(t *testing.T) {
	w := newWorker(t, noName, Settings[string]{Also: []Also[string]{also("a", core.WithWait(0)), also("b")}})
	locktest.Hold(t, w.locks, "b")
	if out, _ := w.deliver("1", "7", Place{}); out.PutBack == nil || out.Place.Lock != "b" {
		t.Errorf("got %+v, want it parked on b", out)
	}
}

func TestAJobThatNamesALockTwiceHoldsItOnTheStricterTerms(t *testing.T) {
	s := Settings[string]{Lock: []core.Option{core.Shared()}, Also: []Also[string]{also("account:7")}}
	newWorker(t, byID, s).wantLimits("7", map[string]int{"account:7": 1})
}

func TestOptionsMayBeValidOnlyTogetherWithTheDefaults(t *testing.T) {
	heavy := []core.Option{core.WithWeight(3)}
	computed := func(context.Context, string) ([]core.Option, error) { return heavy, nil }
	var perJob Settings[string]
	perJob.AddLockFunc(computed)
	for _, s := range []Settings[string]{{Lock: heavy}, perJob} {
		newWorker(t, byID, s, core.WithLimit(10)).wantLimits("7", map[string]int{"account:7": 10})
	}
}

func TestAJobKeepsItsPlaceInALockThatItsOptionsName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorker(t, byID, Settings[string]{Lock: []core.Option{core.WithAlso("vendor")}})
		locktest.Hold(t, w.locks, "vendor")
		first, _ := w.deliver("1", "7", Place{})
		w.deliver("2", "8", Place{})
		w.deliver("1", "7", first.Place)
		synctest.Wait()
		var line []string
		for request := range w.locks.Line(t.Context(), "vendor") {
			line = append(line, request.Job.ID)
		}
		if !slices.Equal(line, []string{"1", "2"}) {
			t.Errorf("the line is %q", line)
		}
	})
}

func TestAGuardRefusesFurtherLocksThatNoJobCouldTake(t *testing.T) {
	locks := core.NewInMemory()
	defer locks.Close()
	many := slices.Repeat([]Also[string]{also("vendor")}, 100)
	byOption := []core.Option{core.WithAlso("pool")}
	for cause, s := range map[string]Settings[string]{
		"101 further locks": {Also: append(slices.Clip(many), also("pool"))},
		"at most 100":       {Also: many, Lock: byOption},
		"PolicySkip":        {Lock: byOption, Policy: core.PolicySkip},
	} {
		if _, err := NewGuard("test", locks, byID, s); !errors.Is(err, core.ErrInvalid) || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want ErrInvalid that says %q", err, cause)
		}
	}
}

func TestAJobTakesItsIDAsTypedAndAsUsuallySpelt(t *testing.T) {
	both := map[string]int{"account:007": 2, "account:7": 2}
	limit := []core.Option{core.WithLimit(2)}
	newWorker(t, byID, Settings[string]{Lock: limit}).wantLimits("007", both)
	newWorker(t, noName, Settings[string]{Also: []Also[string]{{byID, limit}}}).wantLimits("007", both)

	w := newWorker(t, byID, Settings[string]{})
	lease := locktest.Hold(t, w.locks, "account:"+uuid)
	parked, _ := w.deliver("1", strings.ToUpper(uuid), Place{})
	if err := lease.Release(t.Context()); err != nil || parked.PutBack == nil {
		t.Fatalf("got %+v, %v; want it parked", parked, err)
	}
	if out, held := w.deliver("1", strings.ToUpper(uuid), parked.Place); out.Err != nil || len(held) != 2 {
		t.Errorf("got %+v, holding %v", out, held)
	}
}

func TestAJobIsSkippedForAnotherSpellingOfAUUIDButNotOfAnInteger(t *testing.T) {
	for _, policy := range []core.Policy{core.PolicySkip, core.PolicyCoalesce} {
		w := newWorker(t, byID, Settings[string]{Policy: policy})
		locktest.Hold(t, w.locks, "account:7")
		w.wantLimits("007", map[string]int{"account:007": 1})

		lease := locktest.Hold(t, w.locks, "account:"+uuid)
		first, _ := w.deliver("2", strings.ToUpper(uuid), Place{})
		for _, spelt := range []string{strings.ToUpper(uuid), "{" + uuid + "}", uuid} {
			if out, _ := w.deliver("3", spelt, Place{}); !out.Skipped() {
				t.Errorf("policy %d, id %s: got %+v, want it skipped", policy, spelt, out)
			}
		}
		err := lease.Release(t.Context())
		if out, held := w.deliver("2", strings.ToUpper(uuid), first.Place); err != nil || len(held) != 2 {
			t.Errorf("policy %d: got %+v, holding %v, after %v", policy, out, held, err)
		}
	}
}
