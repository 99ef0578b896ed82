package idempotency_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/middleware/idempotency"
)

func Example() {
	server, err := miniredis.Run()
	if err != nil {
		panic(err)
	}
	defer server.Close()
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer rdb.Close()
	locks := core.NewInMemory()
	defer locks.Close()

	userID := func(*http.Request) (string, error) { return "customer-7", nil } // from your authentication
	pay := idempotency.New(locks, rdb, userID)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Println("charging for", idempotency.Key(r.Context()))
		w.WriteHeader(http.StatusCreated)
	}))

	for range 2 {
		request, reply := httptest.NewRequest(http.MethodPost, "/payments", strings.NewReader("5 EUR")), httptest.NewRecorder()
		request.Header.Set("Idempotency-Key", "order-42")
		pay.ServeHTTP(reply, request)
		fmt.Println(reply.Code, reply.Header().Values("Idempotent-Replayed"))
	}
	// Output:
	// charging for order-42
	// 201 []
	// 201 [true]
}
