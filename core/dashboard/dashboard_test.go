package dashboard

import (
	"encoding/json"
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/report"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func ask(h http.Handler, method, query string, header ...string) *httptest.ResponseRecorder {
	request, reply := httptest.NewRequest(method, "/any/path?"+query, nil), httptest.NewRecorder()
	if len(header) > 0 {
		request.Header.Set(header[0], header[1])
	}
	h.ServeHTTP(reply, request)
	return reply
}

func completeList(t *testing.T, h http.Handler, text string) (list listing) {
	t.Helper()
	testserver.Eventually(t, "a complete list", func() bool {
		list = listing{}
		return json.Unmarshal(ask(h, "GET", "format=json&q="+text).Body.Bytes(), &list) == nil && list.Complete
	})
	return list
}

func onRedis(t *testing.T) (*testserver.Redis, *core.Client) {
	server := testserver.StartRedis(t)
	return server, locktest.Client(t, server.Client(t))
}

func TestASearchFindsWhatTheListLeavesOut(t *testing.T) {
	_, locks := onRedis(t)
	for i := range 3 * maxRows {
		locktest.Hold(t, locks, fmt.Sprint("Account:", i))
	}
	locktest.Park(t, locks, "Account:99", "a", "b")
	h := New(locks)
	if list := completeList(t, h, ""); list.Total != 3*maxRows || len(list.Locks) != maxRows || list.Locks[0].Name != "Account:99" || list.Parked != 2 {
		t.Errorf("%d of %d locks, first %+v", len(list.Locks), list.Total, list.Locks[0])
	}
	if list := completeList(t, h, "account:299"); list.Total != 1 {
		t.Errorf("%+v", list)
	}
	if list := completeList(t, h, "Account:9"); list.Total != 11 || len(list.Locks) != 11 || list.Locks[0].Name != "Account:9" {
		t.Errorf("the exact name does not lead: %+v", list)
	}
}

func TestViewersShareOneScan(t *testing.T) {
	server, locks := onRedis(t)
	h, start := New(locks), time.Now()
	var viewers sync.WaitGroup
	for range 100 {
		viewers.Go(func() { ask(h, "GET", "") })
	}
	viewers.Wait()
	completeList(t, h, "")
	var scans int
	_, stats, _ := strings.Cut(server.Client(t).Info(t.Context(), "commandstats").Val(), "cmdstat_scan:")
	if _, err := fmt.Sscanf(stats, "calls=%d", &scans); err != nil || scans > 1+int(time.Since(start)/minRest) {
		t.Fatalf("%d scans in %v: %v", scans, time.Since(start), err)
	}
}

func TestManySearchesKeepMemoryBounded(t *testing.T) {
	locks := core.NewInMemory()
	defer locks.Close()
	s := newScanner(locks)
	for i := range 10 * maxSearches {
		s.join(fmt.Sprint(i))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.searches) != maxSearches {
		t.Fatalf("%d searches are kept", len(s.searches))
	}
}

func TestTheScanRunsOnlyWhileSomeoneLooks(t *testing.T) {
	scanning := func() bool {
		stacks := make([]byte, 1<<20)
		return strings.Contains(string(stacks[:runtime.Stack(stacks, true)]), "dashboard.(*scanner)")
	}
	idle := func() bool { return !scanning() }
	testserver.Eventually(t, "the scans of earlier tests end", idle)
	_, locks := onRedis(t)
	h := New(locks)
	if scanning() {
		t.Fatal("a scan runs before anyone has looked")
	}
	if completeList(t, h, ""); !scanning() {
		t.Fatal("no scan runs for a viewer")
	}
	testserver.Eventually(t, "the scan ends by itself", idle)

	locktest.Hold(t, locks, "later")
	if list := completeList(t, h, ""); list.Total != 1 {
		t.Fatalf("a later viewer got %+v", list)
	}
	_ = locks.Close()
	testserver.Eventually(t, "the scan ends with the client, though a viewer stays", func() bool {
		return ask(h, "GET", "").Code == http.StatusServiceUnavailable && idle()
	})
}

func TestAHungRedisIsReportedRatherThanAnOldList(t *testing.T) {
	server, locks := onRedis(t)
	locktest.Hold(t, locks, "deploy")
	h := New(locks)
	completeList(t, h, "")
	server.Freeze()
	defer server.Thaw()
	reply := ask(h, "GET", "")
	if body := reply.Body.String(); reply.Code != http.StatusServiceUnavailable || !strings.Contains(body, "The store is unavailable") || strings.Contains(body, "deploy") {
		t.Fatalf("%d %s", reply.Code, body)
	}
}

func TestUnlockNeedsTheOptionTheSameOriginAndTheSameHolder(t *testing.T) {
	_, locks := onRedis(t)
	query := fmt.Sprint("lock=a%26b&token=", locktest.Hold(t, locks, "a&b").Token())
	readOnly, h := New(locks), New(locks, WithUnlock())
	for _, c := range []struct {
		reply *httptest.ResponseRecorder
		want  int
	}{
		{ask(readOnly, "POST", query), http.StatusMethodNotAllowed},
		{ask(h, "GET", query), http.StatusOK},
		{ask(h, "DELETE", query), http.StatusMethodNotAllowed},
		{ask(h, "POST", query, "Sec-Fetch-Site", "same-site"), http.StatusForbidden},
		{ask(h, "POST", query, "Origin", "http://other.example"), http.StatusForbidden},
		{ask(h, "POST", query+"0"), http.StatusConflict},
		{ask(h, "POST", ""), http.StatusBadRequest},
	} {
		if c.reply.Code != c.want {
			t.Errorf("status %d, want %d", c.reply.Code, c.want)
		}
	}
	if strings.Contains(ask(readOnly, "GET", query+"&confirm").Body.String(), "Evict") || !locktest.Inspect(t, locks, "a&b").Locked {
		t.Fatal("a refused unlock was offered, or carried out")
	}
	reply := ask(h, "POST", query, "Sec-Fetch-Site", "same-origin")
	if reply.Header().Get("Location") != "?lock=a%26b" {
		t.Fatalf("%d %v", reply.Code, reply.Header())
	}
	locktest.AwaitHolders(t, locks, "a&b", 0)
}

// formOn returns the query that the form on a page posts.
func formOn(t *testing.T, h http.Handler, query string) string {
	t.Helper()
	body := ask(h, "GET", query).Body.String()
	_, rest, found := strings.Cut(body, `method="post" action="?`)
	if !found {
		t.Fatalf("no form in %s", body)
	}
	action, _, _ := strings.Cut(rest, `"`)
	return html.UnescapeString(action)
}

func TestUnlockEvictsExactlyTheHoldersThatWereShown(t *testing.T) {
	_, locks := onRedis(t)
	h := New(locks, WithUnlock())
	join := func() *core.Lease { return locktest.Hold(t, locks, "x", core.Shared()) }
	post := func(form string, status, holdersLeft int) {
		t.Helper()
		if got := ask(h, "POST", form).Code; got != status {
			t.Fatalf("%s gave %d, want %d", form, got, status)
		}
		locktest.AwaitHolders(t, locks, "x", holdersLeft)
	}
	join()
	join()
	form := formOn(t, h, "lock=x&confirm")
	join()
	chosen := join()
	join()
	post(form, http.StatusSeeOther, 3)
	post(form, http.StatusConflict, 3)

	choice := fmt.Sprint("lock=x&confirm&holder=", chosen.Token())
	post(formOn(t, h, choice), http.StatusSeeOther, 2)
	testserver.Receive(t, chosen.Context().Done())
	if reply := ask(h, "GET", choice); reply.Code != http.StatusConflict || strings.Contains(reply.Body.String(), `method="post"`) {
		t.Errorf("a holder that is gone gave %d %s", reply.Code, reply.Body)
	}
	post("lock=x&first=0&last=all", http.StatusBadRequest, 2)
	post("lock=x&first=2&last=1", http.StatusBadRequest, 2)
}

func TestABadKeyHidesNoOthersButARefusalIsReported(t *testing.T) {
	server, locks := onRedis(t)
	locktest.Hold(t, locks, "good")
	server.Do(t, "hset", "qlock:l:bad", "another", "program")
	h := New(locks)
	if list := completeList(t, h, ""); list.Total != 2 || list.Locks[0].Status != report.Unreadable {
		t.Errorf("%+v", list)
	}
	if reply := ask(h, "GET", "lock=bad"); reply.Code != http.StatusInternalServerError || !strings.Contains(reply.Body.String(), "damaged") {
		t.Errorf("%d %s", reply.Code, reply.Body)
	}
	server.Do(t, "acl", "setuser", "default", "-@scripting")
	reply := ask(h, "GET", "")
	if body := reply.Body.String(); reply.Code != http.StatusServiceUnavailable || !strings.Contains(body, "<h2>The store refused") || !strings.Contains(body, "NOPERM") {
		t.Errorf("%d %s", reply.Code, body)
	}
}

func TestTheJSONPagesAndSearchesALine(t *testing.T) {
	_, locks := onRedis(t)
	holder := locktest.Hold(t, locks, "x")
	ids := make([]string, 2*maxRows)
	for i := range ids {
		ids[i] = fmt.Sprint("job-", i+1)
	}
	locktest.Park(t, locks, "x", ids...)
	h := New(locks)
	for query, want := range map[string]string{
		"":                               "1 holders, 100 from 1, more true",
		"page=2":                         "0 holders, 100 from 101, more false",
		"page=3":                         "0 holders, 0 from 0, more false",
		"q=JOB-150+default":              "0 holders, 1 from 150, more false",
		"q=job-1&page=2":                 "0 holders, 11 from 189, more false",
		fmt.Sprint("q=", holder.Token()): "1 holders, 0 from 0, more false",
	} {
		var d report.Detail
		if err := json.Unmarshal(ask(h, "GET", "format=json&lock=x&"+query).Body.Bytes(), &d); err != nil {
			t.Fatal(err)
		}
		first := append(d.Line, report.Request{})[0].Position
		if got := fmt.Sprintf("%d holders, %d from %d, more %t", len(d.Holders), len(d.Line), first, d.More); got != want || d.Parked != len(ids) {
			t.Errorf("%q gave %s of %d, want %s", query, got, d.Parked, want)
		}
	}
	if reply := ask(h, "GET", "lock=x&page=0"); reply.Code != http.StatusBadRequest {
		t.Errorf("page 0 gave %d", reply.Code)
	}
	if list := completeList(t, h, "job-150"); list.Total != 1 || len(list.Locks[0].Jobs) != 1 || list.Locks[0].Jobs[0].Request.Position != 150 {
		t.Errorf("%+v", list)
	}

	var d report.Detail
	d.Name = "x"
	if err := d.Select(t.Context(), locks, report.Window{Skip: maxRows, Limit: maxRows, Until: time.Now()}); err != nil || !d.Cut {
		t.Errorf("a read whose time was up gave %+v, %v", d, err)
	}
}

func TestEveryPageTellsOfAQuarantine(t *testing.T) {
	h := New(locktest.Client(t, testserver.StartRedis(t).Client(t), core.WithQuarantine(), core.WithLivenessTimeout(time.Hour)))
	if list := completeList(t, h, "idle"); list.Total != 0 {
		t.Errorf("a search finds a lock that is not in use: %+v", list)
	}
	for _, query := range []string{"", "q=idle", "lock=idle"} {
		if body := ask(h, "GET", query).Body.String(); !strings.Contains(body, "grants no lock for 59m") {
			t.Errorf("the page for %q does not tell", query)
		}
	}
}
