package idempotency_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/queuedlock/qlock/internal/testing/testserver"
	"github.com/queuedlock/qlock/middleware/idempotency"
)

// upload returns a form with a new boundary, as the headers and the body of a request.
func upload(file string, fields ...string) (contentType, body string) {
	var text bytes.Buffer
	form := multipart.NewWriter(&text)
	for _, field := range fields {
		_ = form.WriteField(field, "value of "+field)
	}
	part, _ := form.CreateFormFile("scan", "scan.pdf")
	_, _ = io.WriteString(part, file)
	_ = form.Close()
	return form.FormDataContentType(), text.String()
}

func TestARequestIsACopyIfItSaysTheSame(t *testing.T) {
	t.Parallel()
	s := newShop(t, created)
	type request struct{ host, target, contentType, body string }
	json := func(body string) request { return request{contentType: "application/json; charset=utf-8", body: body} }
	form := func(body string) request {
		return request{contentType: "application/x-www-form-urlencoded", body: body}
	}
	scan := func(file string, fields ...string) (r request) {
		r.contentType, r.body = upload(file, fields...)
		return r
	}
	for i, tc := range []struct {
		first, second request
		same          bool
	}{
		{scan("pdf", "a", "b"), scan("pdf", "b", "a"), true},
		{scan("pdf", "a"), scan("fdp", "a"), false},
		{scan("pdf", "a"), scan("pdf", "b"), false},
		{json(`{"a":[1,{"b":"é"}],"c":null}`), json(`{ "c": null, "a": [1, {"b": "\u00e9"}] }`), true},
		{json(`[1, 2]`), json(`[2, 1]`), false},
		{json(`{"a": 1}`), json(`{"a": "1"}`), false},
		{json(`{"a": 1, "A": 2}`), json(`{"A": 2, "a": 1}`), false},
		{json(`9007199254740993`), json(`9007199254740992`), false},
		{json(`{"a": 1} {`), json(`{"a": 1} [`), false},
		{form("a=1&b=x+y"), form("b=x%20y&a=1"), true},
		{form("a=1&a=2"), form("a=2&a=1"), false},
		{form("a=%zz"), form("a=%yy"), false},
		{request{target: "?a=1&b=2"}, request{target: "?b=2&a=1"}, true},
		{request{contentType: "text/plain", body: "a b"}, request{contentType: "text/plain", body: "a  b"}, false},
		{request{host: "a.example"}, request{host: "b.example"}, false},
		{request{host: "a.example"}, request{host: "A.example.:443"}, true},
		{request{host: "10.0.0.1:80"}, request{host: "[::1]:81"}, true},
	} {
		post := func(r request) reply {
			return send(t.Context(), http.MethodPost, s.url+"/"+r.target, r.body, "Host", r.host, "Content-Type", r.contentType, "Idempotency-Key", fmt.Sprint(i))
		}
		post(tc.first).want(t, http.StatusCreated, "")
		if got := post(tc.second); got.isReplay() != tc.same || !tc.same && got.status != http.StatusUnprocessableEntity {
			t.Errorf("%q after %q got %d %s", tc.second, tc.first, got.status, got.body)
		}
	}
}

func TestAKeysParametersAreIgnored(t *testing.T) {
	t.Parallel()
	s := newShop(t, created)
	post := func(key string) reply { return send(t.Context(), http.MethodPost, s.url, "", "Idempotency-Key", key) }
	for _, key := range []string{`abc`, `"abc";v=1`, `"abc"; a;b="x;y";c=?0;d=:YQ==:;e=t/1;f=-1.5`} {
		post(key).want(t, http.StatusCreated, "charge 1")
	}
	for _, key := range []string{`"abc";`, `"abc";V=1`, `"abc";v=`, `"";v=1`} {
		post(key).want(t, http.StatusBadRequest, "key_invalid")
	}
}

func TestTheIDTellsUsersWithOneKeyApart(t *testing.T) {
	t.Parallel()
	s := newShop(t, func(w http.ResponseWriter, r *http.Request, _ int32) { fmt.Fprint(w, idempotency.ID(r.Context())) })
	if ann, bob := s.pay("User", "ann").body, s.pay("User", "bob").body; len(ann) != 64 || ann == bob {
		t.Errorf("the ids are %q and %q", ann, bob)
	}
}

func TestACopyGetsTheTrailers(t *testing.T) {
	t.Parallel()
	s := newShop(t, func(w http.ResponseWriter, _ *http.Request, _ int32) {
		w.Header().Set("Trailer", "checksum")
		fmt.Fprint(w, "receipt")
		w.Header().Set("Checksum", "7")
		w.Header().Set(http.TrailerPrefix+"Late", "8")
	})
	for range 2 {
		if got := s.pay(); got.trailer.Get("Checksum") != "7" || got.trailer.Get("Late") != "8" || strings.Contains(fmt.Sprint(got.header), "Checksum") {
			t.Errorf("got the headers %v and the trailers %v", got.header, got.trailer)
		}
	}
	s.wantRuns(1)
}

func TestACopyGetsAnEncodingThatItAccepts(t *testing.T) {
	t.Parallel()
	s := newShop(t, func(w http.ResponseWriter, r *http.Request, _ int32) {
		w.Header().Set("Content-Encoding", r.Header.Get("Accept-Encoding"))
		packed := gzip.NewWriter(w)
		defer packed.Close()
		fmt.Fprint(packed, "receipt")
	})
	first := s.pay("Accept-Encoding", "br, gzip")
	for accepted, gzipped := range map[string]bool{"GZIP;q=0.5": true, "*": true, "": false, "br": false, "*, gzip; q=0": false} {
		got, want := s.pay("Accept-Encoding", accepted), reply{body: "receipt", header: http.Header{}}
		if gzipped {
			want = first
		}
		if got.body != want.body || got.header.Get("Content-Encoding") != want.header.Get("Content-Encoding") {
			t.Errorf("with %q got %q as %q", accepted, got.body, got.header.Get("Content-Encoding"))
		}
	}
}

func TestAFormThatSpillsToDiskLeavesNoFile(t *testing.T) {
	spills := t.TempDir()
	s := newShop(t, func(w http.ResponseWriter, r *http.Request, _ int32) {
		err := r.ParseMultipartForm(1)
		files, _ := os.ReadDir(spills)
		fmt.Fprint(w, len(files), err)
	})
	t.Setenv("TMPDIR", spills)
	contentType, body := upload("more than a byte")
	send(t.Context(), http.MethodPost, s.url, body, "Content-Type", contentType, "Idempotency-Key", "k").want(t, http.StatusOK, "1 <nil>")
	if files, err := os.ReadDir(spills); err != nil || len(files) > 0 {
		t.Errorf("these are left: %v, %v", files, err)
	}
}

// counter is a client that only counts its reply's bytes.
type counter struct {
	httptest.ResponseRecorder

	bytes int
}

func (c *counter) Write(p []byte) (int, error) {
	c.bytes += len(p)
	return len(p), nil
}

func TestCopiesShareTheReadOfALargeReply(t *testing.T) {
	t.Parallel()
	const size, copies = 1_000_000, 2000
	server := testserver.StartRedis(t)
	s := &shop{T: t, redis: server}
	s.open(server.Client(t), created)
	guarded := idempotency.New(s.locks, server.Client(t), user)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(make([]byte, size))
	}))
	try := func() *counter {
		request, reply := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", nil), &counter{}
		request.Header.Set("Idempotency-Key", "k")
		guarded.ServeHTTP(reply, request)
		return reply
	}
	post := func() {
		reply := try()
		// So many goroutines can starve a read past its time-out, and the reply then asks for a retry.
		for start := time.Now(); reply.Code == http.StatusServiceUnavailable && time.Since(start) < testserver.Timeout; {
			reply = try()
		}
		if reply.bytes != size {
			t.Errorf("got %d with %d bytes", reply.Code, reply.bytes)
		}
	}
	post()
	var senders sync.WaitGroup
	for range copies {
		senders.Go(post)
	}
	senders.Wait()
	if reads := server.Count(t, "total_net_output_bytes") / size; reads > copies/10 {
		t.Errorf("the reply was read %d times", reads)
	}
}

func TestARedisThatHasEvictedTakesNoNewRequest(t *testing.T) {
	t.Parallel()
	s, records := &shop{T: t, redis: testserver.StartRedis(t)}, testserver.StartRedis(t)
	s.open(records.Client(t), created)
	records.Do(t, "config", "set", "maxmemory-policy", "volatile-lru")
	s.pay().want(t, http.StatusCreated, "charge 1")
	records.Do(t, "config", "set", "maxmemory", "1")
	testserver.Eventually(t, "an eviction", func() bool { return records.Count(t, "evicted_keys") > 0 })
	records.Do(t, "config", "set", "maxmemory", "0")
	s.pay().want(t, http.StatusServiceUnavailable, "unavailable")
	s.pay().want(t, http.StatusServiceUnavailable, "unavailable")
	s.wantRuns(1)

	records.Do(t, "config", "set", "maxmemory-policy", "noeviction")
	s.pay("User", "new").want(t, http.StatusCreated, "charge 2")
}
