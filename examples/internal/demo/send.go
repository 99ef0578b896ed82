package demo

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// Send makes a request as a user, with an idempotency key, and describes the reply.
func Send(ctx context.Context, method, url, user, key, body string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	request.SetBasicAuth(user, "")
	request.Header.Set("Idempotency-Key", key)
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	content, err := io.ReadAll(reply.Body)
	text := fmt.Sprint(reply.StatusCode, " ", strings.TrimSpace(string(content)))
	if reply.Header.Get("Idempotent-Replayed") != "" {
		text += " (replayed)"
	}
	return text, err
}
