package dashboard

import (
	"bytes"
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"errors"
	"html/template"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/report"
)

var (
	//go:embed assets/page.html
	markup string
	//go:embed assets/style.css
	style string
	//go:embed assets/live.js
	script string
)

// numbers matches what changes in a sentence that otherwise stays, as timers do.
var numbers = regexp.MustCompile(`\S*\d\S*`)

var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("page").Funcs(template.FuncMap{
		"style":  func() template.CSS { return template.CSS(style) },
		"script": func() template.JS { return template.JS(script) },
		"text":   report.Text,
		"number": report.Number,
		"count":  report.Count,
		"age":    func(t time.Time) string { return report.Duration(time.Since(t)) },
		"shape":  func(sentence string) string { return numbers.ReplaceAllString(sentence, "") },
		"plus":   func(a, b int) int { return a + b },
	}).Parse(markup))
})

// policy lets the page run its own style and script and nothing else, and keeps
// other sites from framing the unlock button.
var policy = "default-src 'none'; style-src " + digest(style) + "; script-src " + digest(script) +
	"; img-src data:; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'self'"

func digest(source string) string {
	// Browsers hash after turning CRLF, as a checkout on Windows has it, into LF.
	sum := sha256.Sum256([]byte(strings.ReplaceAll(source, "\r\n", "\n")))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

func setSafetyHeaders(header http.Header) {
	header.Set("Content-Security-Policy", policy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("Cache-Control", "no-store")
}

// page is what one reply shows: one of List, Lock and Problem.
type page struct {
	Prefix     string
	Unlockable bool
	Search     string // of a list
	Name       string // of a lock
	Filter     string // of a lock's holders and line
	Number     int    // of the page of those, from 1
	Notice     string // the outcome of what the viewer has just done

	List    *listing
	Lock    *report.Detail
	Problem *problem
	// Standing is about the job that Filter names, if that is in none of the lock's rows.
	Standing []string

	// Confirming asks whether to evict its holders, and Final has a problem that will not pass.
	// Neither page refreshes itself.
	Confirming *report.Lock
	Final      bool

	status int
}

// IsPartial reports whether a lock's page shows other rows than its first ones.
func (p *page) IsPartial() bool { return p.Number > 1 || p.Filter != "" }

type problem struct {
	Title string `json:"-"`
	Error string `json:"error"`
}

func (p *page) failed(err error) *page {
	p.status, p.Lock = statusOf(err), nil
	p.Final = p.Final || p.status == http.StatusBadRequest
	p.Problem = &problem{Title: "That did not work", Error: report.Message(strings.TrimPrefix(err.Error(), "qlock: "))}
	if p.status == http.StatusServiceUnavailable {
		p.Problem.Title = "The store is unavailable"
		if errors.Is(err, core.ErrRefused) && !errors.Is(err, core.ErrUnavailable) {
			p.Problem.Title = "The store refused the request"
		}
		p.Problem.Error = strings.TrimPrefix(p.Problem.Error, "t"+p.Problem.Title[1:]+": ")
		if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded) {
			p.Problem.Error = "It did not answer in time."
		}
	}
	return p
}

func wantsJSON(query url.Values) bool { return query.Get("format") == "json" }

func (p *page) write(w http.ResponseWriter, query url.Values) {
	var body bytes.Buffer
	var err error
	contentType := "application/json"
	switch {
	case !wantsJSON(query):
		contentType, err = "text/html; charset=utf-8", templates().Execute(&body, p)
	case p.List != nil:
		err = report.WriteJSON(&body, p.List)
	case p.Lock != nil:
		err = report.WriteJSON(&body, p.Lock)
	default:
		err = report.WriteJSON(&body, p.Problem)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", contentType)
	w.WriteHeader(p.status)
	_, _ = body.WriteTo(w) // the viewer may have left
}
