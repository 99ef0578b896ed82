package idempotency

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// fingerprint stands for a request, so that a key which is used for another one is noticed.
type fingerprint struct {
	// exact is of the method, the target and the body's bytes.
	exact string
	// meaning is of the same, as far as a client that encodes the request anew keeps it. It and
	// host are empty in a record that was stored without them.
	meaning, host string
}

// matches reports whether a request with the fingerprint f is a copy of the stored one.
func (f fingerprint) matches(stored fingerprint) bool {
	if stored.meaning == "" {
		return f.exact == stored.exact
	}
	return f.host == stored.host && (f.exact == stored.exact || f.meaning == stored.meaning)
}

// newFingerprint takes form in place of a body that a middleware further out has parsed.
func newFingerprint(r *http.Request, body []byte, form string) fingerprint {
	// Unlike the URL, RequestURI is not changed by http.StripPrefix. Only a server sets it.
	target := r.URL.RequestURI()
	if strings.HasPrefix(r.RequestURI, "/") {
		target = r.RequestURI
	}
	f := fingerprint{exact: digest([]byte(r.Method), []byte(target), body, []byte(form)), host: digest(siteOf(r))[:16]}
	path, query, _ := strings.Cut(target, "?")
	if sorted, err := sortedQuery(query); err == nil {
		query = sorted
	}
	kind, content := contentOf(r.Header.Get("Content-Type"), body)
	f.meaning = digest(r.Method, path, query, kind, content, form)
	return f
}

// siteOf returns the request's host. A port or an address tells a site's servers apart, and not
// sites, so it is left out.
func siteOf(r *http.Request) string {
	host := strings.TrimSuffix(strings.ToLower((&url.URL{Host: r.Host}).Hostname()), ".")
	if _, err := netip.ParseAddr(host); err == nil || host == "localhost" {
		return ""
	}
	return host
}

// contentOf returns a text for what a body says, and the kind of body that it was read as.
func contentOf(contentType string, body []byte) (kind, content string) {
	err := errors.ErrUnsupported
	switch media, params, _ := mime.ParseMediaType(contentType); {
	case (media == "application/json" || strings.HasSuffix(media, "+json")) && json.Valid(body): // which bounds its depth
		tokens := json.NewDecoder(bytes.NewReader(body))
		tokens.UseNumber()
		kind = "json"
		content, err = digestJSON(tokens)
	case media == "application/x-www-form-urlencoded":
		kind = "form"
		content, err = sortedQuery(string(body))
	case strings.HasPrefix(media, "multipart/"):
		kind = media
		content, err = digestParts(multipart.NewReader(bytes.NewReader(body), params["boundary"]), media == "multipart/form-data")
	}
	if err != nil {
		return "bytes", digest(body)
	}
	return kind, content
}

func sortedQuery(query string) (string, error) {
	values, err := url.ParseQuery(query)
	return values.Encode(), err
}

// member is a named part of a body whose order does not matter, except among those of one name.
type member struct{ name, content string }

func digestMembers(members []member) string {
	// Decoders that ignore case take the last of the names that differ only in that.
	slices.SortStableFunc(members, func(a, b member) int { return cmp.Compare(strings.ToLower(a.name), strings.ToLower(b.name)) })
	parts := make([]string, 0, 2*len(members))
	for _, m := range members {
		parts = append(parts, m.name, m.content)
	}
	return digest(parts...)
}

// digestJSON reads one value. It keeps a number's text, so that no digit is rounded away.
func digestJSON(tokens *json.Decoder) (string, error) {
	token, err := tokens.Token()
	opening, nests := token.(json.Delim)
	if !nests {
		return fmt.Sprintf("%T %v", token, token), err
	}
	var members []member
	for tokens.More() {
		var m member // an array's have no names, and so keep their order
		if opening == '{' {
			if m.name, err = digestJSON(tokens); err != nil {
				return "", err
			}
		}
		if m.content, err = digestJSON(tokens); err != nil {
			return "", err
		}
		members = append(members, m)
	}
	_, err = tokens.Token()
	return opening.String() + digestMembers(members), err
}

// digestParts leaves out the boundary, which clients draw at random.
func digestParts(parts *multipart.Reader, isForm bool) (string, error) {
	var members []member
	for {
		part, err := parts.NextPart()
		if err == io.EOF { // a wrapped one says that the body is cut short
			return digestMembers(members), nil
		} else if err != nil {
			return "", err
		}
		hash := sha256.New()
		_ = http.Header(part.Header).Write(hash) // a hash takes everything
		_, _ = io.WriteString(hash, "\r\n")
		if _, err := io.Copy(hash, part); err != nil {
			return "", err
		}
		m := member{content: string(hash.Sum(nil))}
		if isForm {
			m.name = part.FormName()
		}
		members = append(members, m)
	}
}

// digest hashes each part with its length, so that no two lists give the same input.
func digest[T string | []byte](parts ...T) string {
	hash := sha256.New()
	for _, part := range parts {
		fmt.Fprintf(hash, "%d:", len(part))
		hash.Write([]byte(part))
	}
	return hex.EncodeToString(hash.Sum(nil))
}
