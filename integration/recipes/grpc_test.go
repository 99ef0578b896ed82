package recipes

import (
	"net"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
)

func TestTheInterceptorLocksCallsAndMapsErrors(t *testing.T) {
	r, service := newRig(t), health.NewServer()
	server := grpc.NewServer(grpc.UnaryInterceptor(lockPer(r.locks, (*grpc_health_v1.HealthCheckRequest).GetService)))
	grpc_health_v1.RegisterHealthServer(server, service)
	service.SetServingStatus("free", grpc_health_v1.HealthCheckResponse_SERVING)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	expect.OK(r, err)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	conn, err := grpc.NewClient("passthrough:///"+listener.Addr().String(), grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	expect.OK(r, err)
	defer conn.Close()

	locktest.Hold(t, r.locks, "held")
	for name, want := range map[string]codes.Code{"free": codes.OK, "unknown": codes.NotFound, "held": codes.ResourceExhausted, "": codes.InvalidArgument} {
		_, err := grpc_health_v1.NewHealthClient(conn).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{Service: name})
		if status.Code(err) != want {
			t.Errorf("%q gave %v, want %v", name, err, want)
		}
	}
}
