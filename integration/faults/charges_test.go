package faults

import (
	"context"
	"database/sql"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/sqltest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
	"github.com/queuedlock/qlock/middleware/idempotency"
)

func TestEachKeyMakesOneChargeThroughKillsAndRestarts(t *testing.T) { chargeOnEachDatabase(t, 200) }

func TestSoakOfCharges(t *testing.T) {
	soakLength(t)
	chargeOnEachDatabase(t, 10_000)
}

func chargeOnEachDatabase(t *testing.T, keys int) {
	seed := chooseSeed(t)
	t.Run("postgres", func(t *testing.T) {
		server := testserver.StartDurablePostgres(t)
		db := sqltest.Database{Kind: sqltest.Postgres, Addr: server.URL}
		expect.OK(t, db.Migrate(t.Context()))
		charge(t, seed, db, keys, func() { server.Crash(t, downtime) })
	})
	for _, kind := range []sqltest.Kind{sqltest.MariaDB, sqltest.SQLite} {
		t.Run(string(kind), func(t *testing.T) { charge(t, seed, kind.Start(t), keys/2, nil) })
	}
}

// serveCharges is a server process, whose arguments are the kind and the address of its database.
// Nothing but the guard keeps a key from being charged twice: the table has no unique column.
func serveCharges(args []string) error {
	backend, _, err := sqltest.Database{Kind: sqltest.Kind(args[0]), Addr: args[1]}.Open()
	if err != nil {
		return err
	}
	locks, err := core.Open(backend, core.WithLivenessTimeout(2*liveness), core.WithLogger(zap.NewNop()))
	if err != nil {
		return err
	}
	guard := idempotency.Open(locks, backend, func(*http.Request) (string, error) { return "customer", nil }, idempotency.WithTransaction())
	fmt.Println(httptest.NewServer(guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, receipt := r.Context(), rand.Int64()
		insert := fmt.Sprintf("INSERT INTO charges VALUES (%s, %d)", idempotency.Key(ctx), receipt)
		var err error
		if tx, ok := idempotency.Tx[pgx.Tx](ctx); ok {
			_, err = tx.Exec(ctx, insert)
		} else if tx, ok := idempotency.Tx[*sql.Tx](ctx); ok {
			_, err = tx.ExecContext(ctx, insert)
		}
		if time.Sleep(time.Millisecond); err != nil { // which leaves room for a kill
			w.WriteHeader(http.StatusInternalServerError)
		}
		fmt.Fprint(w, receipt)
	}))).URL)
	select {}
}

// chargers are the server processes.
type chargers struct {
	db       sqltest.Database
	children [3]*testserver.Child
	urls     [3]atomic.Pointer[string]
	client   http.Client
	retries  atomic.Int64
}

// start has the first server use PostgreSQL through database/sql, and the others through pgx.
func (c *chargers) start(t *testing.T, i int) {
	kind := c.db.Kind
	if kind == sqltest.Postgres && i == 0 {
		kind = sqltest.PostgresSQL
	}
	c.children[i] = testserver.StartChild(t, "charges", string(kind), c.db.Addr)
	c.urls[i].Store(new(c.children[i].Line(t)))
}

// pay sends a key until it gets a final answer, and returns that.
func (c *chargers) pay(ctx context.Context, key int) string {
	for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		request, _ := http.NewRequestWithContext(ctx, http.MethodPost, *c.urls[rand.IntN(len(c.urls))].Load(), nil)
		request.Header.Set("Idempotency-Key", strconv.Itoa(key))
		if reply, err := c.client.Do(request); err == nil {
			body, err := io.ReadAll(reply.Body)
			if _ = reply.Body.Close(); err == nil && reply.StatusCode < http.StatusInternalServerError && reply.StatusCode != http.StatusConflict {
				return string(body)
			}
		}
		c.retries.Add(1)
	}
	return "no answer"
}

// charge sends each key twice at once. It kills a server after about every 40 keys, and after every
// fourth kill restarts the database, if it is given a way to.
func charge(t *testing.T, seed uint64, db sqltest.Database, keys int, restart func()) {
	db.Exec(t, "CREATE TABLE charges (payment integer NOT NULL, receipt bigint NOT NULL)")
	c := &chargers{db: db, client: http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}}}
	defer c.client.CloseIdleConnections()
	for i := range c.children {
		c.start(t, i)
	}
	ctx, cancel := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer cancel()
	receipts, inFlight := make([][2]string, keys), make(chan struct{}, 32)
	random, kills, restarts := rand.New(rand.NewPCG(seed, 0)), 0, 0
	for key, nextFault := 0, 20; key < keys; key++ {
		for i := range receipts[key] {
			testserver.Eventually(t, "a request gets its answer", func() bool { return len(inFlight) < cap(inFlight) })
			inFlight <- struct{}{}
			clients.Go(func() {
				receipts[key][i] = c.pay(ctx, key)
				<-inFlight
			})
		}
		if key == nextFault || kills > 0 && c.retries.Load() == 0 { // a kill can miss every request
			victim := random.IntN(len(c.children))
			c.children[victim].Kill()
			c.start(t, victim)
			if kills, nextFault = kills+1, key+20+random.IntN(40); kills%4 == 2 && restart != nil {
				restart()
				restarts++
			}
		}
	}
	testserver.Eventually(t, "every request gets its answer", func() bool { return len(inFlight) == 0 })
	clients.Wait()
	t.Logf("%d keys, %d kills, %d restarts, %d retries", keys, kills, restarts, c.retries.Load())
	if c.retries.Load() == 0 {
		t.Error("no fault met a request")
	}
	checkCharges(t, db, receipts)
}

func checkCharges(t *testing.T, db sqltest.Database, receipts [][2]string) {
	rows, err := db.DB(t).QueryContext(t.Context(), "SELECT payment, receipt FROM charges")
	expect.OK(t, err)
	defer rows.Close()
	charges := map[int][]string{}
	for rows.Next() {
		var key int
		var receipt string
		expect.OK(t, rows.Scan(&key, &receipt))
		charges[key] = append(charges[key], receipt)
	}
	expect.OK(t, rows.Err())
	for key, got := range receipts {
		if made := charges[key]; len(made) != 1 || got != [2]string{made[0], made[0]} {
			t.Errorf("key %d has the charges %v, and got the receipts %v", key, made, got)
		}
	}
}
