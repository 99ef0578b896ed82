package dedupe_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/dedupe"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestANumberInAnInterfaceKeepsItsValue(t *testing.T) {
	t.Parallel()
	type inner struct{ Items []any }
	type record struct {
		inner
		Fields map[string]any
		ByName map[string]*inner
		Typed  json.Number
	}
	const id int64 = 1234567890123456789
	want := record{
		inner:  inner{[]any{1.5, 7.0, 1e300, -id, uint64(math.MaxUint64), json.Number("123456789012345678901234567890"), nil}},
		Fields: map[string]any{"id": id, "nested": map[string]any{"ids": []any{id}}},
		ByName: map[string]*inner{"a": {[]any{id}}, "none": nil},
		Typed:  "7",
	}
	p := newProcess[record](t, testserver.StartRedis(t).Client(t))
	for range 2 {
		if got := p.get(t, gives(want)); got.err != nil || !reflect.DeepEqual(got.value, want) {
			t.Errorf("got %#v, %v", got.value, got.err)
		}
	}
}

func refusal[T any](opts ...dedupe.Option) (err error) {
	defer func() { err, _ = recover().(error) }()
	locks := core.NewInMemory()
	defer locks.Close()
	dedupe.NewInMemory[T](locks, "test", opts...)
	return nil
}

type moneyOneWay struct{ cents int64 }

func (m moneyOneWay) MarshalJSON() ([]byte, error) { return json.Marshal(m.cents) }

type moneyByPointer struct{ cents int64 }

func (m *moneyByPointer) MarshalJSON() ([]byte, error) { return json.Marshal(m.cents) }

func (m *moneyByPointer) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &m.cents) }

func TestATypeThatWouldLoseAllItsContentIsRefused(t *testing.T) {
	t.Parallel()
	type money struct{ cents int64 }
	type tree struct {
		sync.Mutex
		Children []*tree
		Created  time.Time
		Ignored  money `json:"-"`
		Empty    struct{}
		cached   money
	}
	_ = tree{cached: money{cents: 1}}
	type order struct {
		money
		ID int
	}
	_ = order{money: money{}}
	expect.OK(t, errors.Join(refusal[map[string]*moneyByPointer](), refusal[map[string][]moneyByPointer](), refusal[moneyByPointer]()))
	for _, err := range []error{
		refusal[money](), refusal[map[string]struct{ Price *money }](), refusal[order](),
		refusal[struct{ Price moneyOneWay }](), refusal[map[string]moneyByPointer](),
	} {
		if !errors.Is(err, core.ErrInvalid) || !strings.Contains(err.Error(), "money") {
			t.Errorf("got %v, want a refusal that names the type", err)
		}
	}
	expect.OK(t, refusal[*tree]())
}

func TestAnEntryOfAnotherShapeIsAMiss(t *testing.T) {
	t.Parallel()
	type price struct{ Cents, Discount int32 }
	type renamed struct {
		Off   *int64 `json:"discount,omitempty"`
		Cents int64
	}
	type taxed struct{ Cents, Discount, TaxCents int32 }
	rdb := testserver.StartRedis(t).Client(t)
	wantValue(t, newProcess[price](t, rdb).get(t, gives(price{500, 1})), price{500, 1})
	if got := newProcess[renamed](t, rdb).get(t, gives(renamed{})); got.value.Cents != 500 {
		t.Errorf("a type with the same fields got %+v, %v", got.value, got.err)
	}
	wantValue(t, newProcess[taxed](t, rdb).get(t, gives(taxed{500, 1, 95})), taxed{500, 1, 95})
}

func TestANamedErrorMatchesInEveryProcess(t *testing.T) {
	t.Parallel()
	all, src := fleet(t, 2, dedupe.WithErrors(errSource)), newSource()
	leader := all[0].start(t.Context(), src.load)
	testserver.Receive(t, src.began)
	follower := all[1].join(t, 1, src.load)[0]
	src.fail(fmt.Errorf("%w: %w, but not %s", errSource, sql.ErrNoRows, context.Canceled.Error()))
	for _, done := range []<-chan result[string]{leader, follower} {
		err := testserver.Receive(t, done).err
		if wantError(t, err, dedupe.ErrLoadFailed, errSource, sql.ErrNoRows); errors.Is(err, context.Canceled) || strings.Contains(err.Error(), "\x00") {
			t.Errorf("got %q", err)
		}
	}
	src.wantCalls(t, 1)
}

func TestLoadersThatWaitForEachOtherGetAnError(t *testing.T) {
	t.Parallel()
	p := fleet(t, 1, dedupe.WithLoadTimeout(time.Hour))[0]
	keys := []string{"cycle 0", "cycle 1", "cycle 2"}
	var began sync.WaitGroup
	began.Add(len(keys))
	errs := make(chan error, len(keys))
	for i, key := range keys {
		go func() {
			_, err := p.Get(t.Context(), key, func(ctx context.Context) (string, error) {
				began.Done()
				began.Wait()
				return p.Get(ctx, keys[(i+1)%len(keys)], gives("unused"))
			})
			errs <- err
		}()
	}
	for range keys {
		wantError(t, testserver.Receive(t, errs), core.ErrDeadlock)
	}
}

func TestADeletionThatFailsIsHonouredAndMadeUpFor(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	p, other := newProcess[string](t, server.ClientAs(t, "~* &* +@all")), newProcess[string](t, server.Client(t))
	user := strings.TrimSpace(p.rdb.Do(t.Context(), "acl", "whoami").Val().(string))
	get := func(p *process[string], loaded string) string {
		plain, _ := p.Get(t.Context(), "k", gives(loaded))
		grouped, _ := p.Group("g").Get(t.Context(), "k", gives(loaded))
		return plain + " " + grouped
	}
	get(p, "old")

	server.Do(t, "acl", "setuser", user, "-eval")
	wantError(t, p.Delete(t.Context(), "k"), core.ErrUnavailable)
	wantError(t, p.Group("g").Delete(t.Context(), "k"), core.ErrUnavailable)
	if got := get(p, "new") + ", " + get(other, "new"); got != "new new, old old" {
		t.Errorf("before the deletions are made, got %s", got)
	}
	server.Do(t, "acl", "setuser", user, "+eval")
	testserver.Eventually(t, "the deletions", func() bool { return get(other, "new") == "new new" })
	testserver.Eventually(t, "the keys to be read again", func() bool { return get(p, "bypassed") == "new new" })
}

func TestACacheThatOwesTooManyDeletionsServesNoStoredValue(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	p := newProcess[string](t, server.ClientAs(t, "~* &* +@all -eval"), dedupe.WithTTL(time.Hour))
	expect.OK(t, newProcess[string](t, server.Client(t), dedupe.WithTTL(time.Hour)).Set(t.Context(), "k", "old"))
	for i := range 10_000 {
		wantError(t, p.Delete(t.Context(), fmt.Sprint(i)), core.ErrUnavailable)
	}
	wantValue(t, p.get(t, gives("new")), "old")
	wantError(t, p.Delete(t.Context(), "k"), core.ErrUnavailable)
	wantValue(t, p.get(t, gives("new")), "new")
}
