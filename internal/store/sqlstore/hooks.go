package sqlstore

import (
	"context"
	"database/sql/driver"
	"fmt"
	"reflect"
	"slices"
	"sync/atomic"
)

// Making a connection can run the application's code, which often asks another service for a
// password. If that service is out of reach, the error looks just like the database's. So the
// connection that decides on an outage notes whether it is in such a hook, or has failed in one.

type inHookKey struct{}

// watchHooks returns a context for [Database.Dial], and a flag that is set while that is in a
// hook, and after a hook has failed.
func watchHooks(ctx context.Context) (context.Context, *atomic.Bool) {
	inHook := new(atomic.Bool)
	return context.WithValue(ctx, inHookKey{}, inHook), inHook
}

func markHook(ctx context.Context, inHook bool) {
	if flag, ok := ctx.Value(inHookKey{}).(*atomic.Bool); ok {
		flag.Store(inHook)
	}
}

// WatchHook wraps a hook of the application's, which may be nil, for a [Database.Dial].
func WatchHook[T any](hook func(context.Context, T) error) func(context.Context, T) error {
	if hook == nil {
		return nil
	}
	return func(ctx context.Context, arg T) error {
		markHook(ctx, true)
		err := hook(ctx, arg)
		markHook(ctx, err != nil)
		return err
	}
}

// knownDrivers are the packages whose connectors call no code of the application's but
// its dialer and the hooks that watchFields finds.
var knownDrivers = []string{"github.com/jackc/pgx/v5/stdlib", "github.com/go-sql-driver/mysql", "github.com/lib/pq"}

// watched returns a connector like c whose hooks are watched. It goes by reflection so that no
// driver is imported, and since drivers do not hand their hooks out.
func watched(c driver.Connector) driver.Connector {
	from := packageOf(reflect.TypeOf(c))
	if from == "database/sql" { // it only calls the driver's Open
		from = packageOf(reflect.TypeOf(c.Driver()))
	}
	if !slices.Contains(knownDrivers, from) {
		return unknownConnector{c}
	}
	same, _ := reflect.TypeAssert[driver.Connector](watchFields(reflect.ValueOf(c)))
	return same
}

func packageOf(t reflect.Type) string {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t.PkgPath()
}

// watchFields returns a copy of a driver's struct, or of a pointer to one, with its hooks watched.
func watchFields(v reflect.Value) reflect.Value {
	original := reflect.Indirect(v)
	if original.Kind() != reflect.Struct {
		return v
	}
	clone := reflect.New(original.Type())
	clone.Elem().Set(original)
	for field, value := range clone.Elem().Fields() {
		value = reflect.NewAt(field.Type, value.Addr().UnsafePointer()).Elem() // it may not be exported
		switch {
		case value.IsZero():
		case field.Name == "cfg":
			value.Set(watchFields(value))
		case slices.Contains([]string{"BeforeConnect", "beforeConnect", "AfterConnect"}, field.Name):
			hook := reflect.ValueOf(value.Interface())
			value.Set(reflect.MakeFunc(field.Type, func(args []reflect.Value) (results []reflect.Value) {
				ctx, _ := reflect.TypeAssert[context.Context](args[0])
				markHook(ctx, true)
				results = hook.Call(args)
				markHook(ctx, !results[0].IsNil())
				return results
			}))
		}
	}
	if v.Kind() == reflect.Pointer {
		return clone
	}
	return clone.Elem()
}

// unknownConnector may dial anything, and so counts as one hook. Only pgx has a type of error
// that shows that the database was dialled.
type unknownConnector struct{ driver.Connector }

func (c unknownConnector) Connect(ctx context.Context) (driver.Conn, error) {
	markHook(ctx, true)
	conn, err := c.Connector.Connect(ctx)
	markHook(ctx, err != nil && fmt.Sprintf("%T", err) != "*pgconn.ConnectError")
	return conn, err
}
