package faults

import (
	"fmt"
	"strings"
	"testing"

	toxiproxy "github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"

	"github.com/queuedlock/qlock/internal/testing/expect"
)

// network is one worker's way to every server.
type network []*toxiproxy.Proxy

func newNetwork(t *testing.T, addrs []string) (n network) {
	api := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	for _, addr := range addrs {
		proxy := toxiproxy.NewProxy(api, addr, "127.0.0.1:0", addr)
		expect.OK(t, proxy.Start())
		t.Cleanup(proxy.Stop)
		n = append(n, proxy)
	}
	return n
}

func (n network) routes() map[string]string {
	routes := map[string]string{}
	for _, proxy := range n {
		routes[proxy.Upstream] = proxy.Listen
	}
	return routes
}

// toxic is one of toxiproxy's, in its JSON form.
type toxic string

const requests, replies = "upstream", "downstream"

func delay(stream string, millis int) toxic {
	return toxic(fmt.Sprintf(`{"type":"latency","stream":%q,"attributes":{"latency":%d,"jitter":%d}}`, stream, millis, millis/4))
}

// swallow drops all data, and closes the connections when it is lifted.
func swallow(stream string) toxic {
	return toxic(fmt.Sprintf(`{"type":"timeout","stream":%q}`, stream))
}

// reset closes a connection in place of passing on its next data.
func reset(stream string) toxic {
	return toxic(fmt.Sprintf(`{"type":"reset_peer","stream":%q}`, stream))
}

func (n network) poison(t *testing.T, toxics ...toxic) {
	for _, proxy := range n {
		for _, toxic := range toxics {
			_, err := proxy.Toxics.AddToxicJson(strings.NewReader(string(toxic)))
			expect.OK(t, err)
		}
	}
}

func (n network) heal(t *testing.T) {
	for _, proxy := range n {
		proxy.Toxics.ResetToxics(t.Context())
	}
}
