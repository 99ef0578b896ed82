package telemetry_test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/telemetry"
	"github.com/queuedlock/qlock/internal/testing/expect"
)

func TestTheAlertRulesFireWhenTheyShould(t *testing.T) {
	if out, err := exec.Command("promtool", "test", "rules", "testdata/alerts_test.yml").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func inFile(t *testing.T, path, pattern string) (found []string) {
	text, err := os.ReadFile(path)
	expect.OK(t, err)
	for _, match := range regexp.MustCompile(pattern).FindAllSubmatch(text, -1) {
		found = append(found, string(match[1]))
	}
	return found
}

func TestTheAlertRulesNameOnlyWhatPrometheusGets(t *testing.T) {
	registry := prometheus.NewRegistry()
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry))
	expect.OK(t, err)
	observer, err := telemetry.New(telemetry.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter))), byName)
	expect.OK(t, err)
	locks := core.NewInMemory()
	defer locks.Close()
	_, err = observer.ObserveOrdered(locks, "")
	expect.OK(t, err)
	for _, kind := range []core.EventKind{core.EventLost, core.EventWakeFailed, core.EventBreaker} {
		observer.Observe(t.Context(), core.Event{Kind: kind, Name: "a", Node: "b", Breaker: "open"})
	}
	page := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/", nil))

	for _, name := range inFile(t, "alerts.yml", `(qlock_\w+(="\w+")?)`) {
		if !regexp.MustCompile(`\b` + name + `[{=,}]`).Match(page.Body.Bytes()) {
			t.Errorf("no series has %s:\n%s", name, page.Body)
		}
	}
}

func TestEachAlertRuleLinksToASectionOfTheManual(t *testing.T) {
	anchors := map[string]bool{}
	for _, heading := range inFile(t, "../../docs/operations.md", `(?m)^#+ (.*)$`) {
		anchors[strings.ReplaceAll(strings.ToLower(heading), " ", "-")] = true
	}
	links := inFile(t, "alerts.yml", `runbook_url: \S+/docs/operations.md#(\S+)`)
	expect.Equal(t, "links", len(links), len(inFile(t, "alerts.yml", `- alert: (\w+)`)))
	for _, anchor := range links {
		if !anchors[anchor] {
			t.Errorf("the manual has no section %q", anchor)
		}
	}
}
