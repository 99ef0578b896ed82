package core

import (
	"crypto/rand"
	"fmt"
	"net/url"
	"os"
	"strconv"
	"strings"
)

// Identity says which client made a request.
type Identity struct {
	// ID is random, and new for every [Client].
	ID string
	// Host and PID name the client's process.
	Host string
	PID  int
	// Label comes from [WithLabel].
	Label string
}

// String returns host and process id, and the label if any, safe to print.
func (id Identity) String() string {
	quoted := strconv.Quote(id.Host)
	text := fmt.Sprintf("%s:%d", quoted[1:len(quoted)-1], id.PID)
	if id.Label != "" {
		text += " " + strconv.Quote(id.Label)
	}
	return text
}

func newIdentity(label string) Identity {
	const idLen = 14 // 70 bits
	host, _ := os.Hostname()
	return Identity{ID: strings.ToLower(rand.Text()[:idLen]), Host: host, PID: os.Getpid(), Label: label}
}

// A request's "about" is what the store keeps for listings alone. It is a URL
// query, which carries any bytes and has no spaces.

func (id Identity) encode() string {
	about := url.Values{"i": {id.ID}, "h": {id.Host}, "p": {strconv.Itoa(id.PID)}}
	if id.Label != "" {
		about.Set("l", id.Label)
	}
	return about.Encode()
}

func (c *Client) encodeAbout(metadata map[string]string) string {
	if len(metadata) == 0 {
		return c.about
	}
	var about strings.Builder
	about.WriteString(c.about)
	for key, value := range metadata {
		about.WriteString("&m." + url.QueryEscape(key) + "=" + url.QueryEscape(value))
	}
	return about.String()
}

// decodeAbout skips what it cannot read, for a newer release may add fields.
func decodeAbout(about string) (id Identity, metadata map[string]string) {
	for pair := range strings.SplitSeq(about, "&") {
		key, value, _ := strings.Cut(pair, "=")
		key, value = unescape(key), unescape(value)
		switch key {
		case "i":
			id.ID = value
		case "h":
			id.Host = value
		case "p":
			id.PID, _ = strconv.Atoi(value)
		case "l":
			id.Label = value
		default:
			if name, ok := strings.CutPrefix(key, "m."); ok {
				if metadata == nil {
					metadata = map[string]string{}
				}
				metadata[name] = value
			}
		}
	}
	return id, metadata
}

func unescape(text string) string {
	plain, _ := url.QueryUnescape(text)
	return plain
}
