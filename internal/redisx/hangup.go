package redisx

import (
	"bufio"
	"context"
	"errors"
	"io"
	"strings"
	"syscall"

	"github.com/redis/go-redis/v9"
)

// IsHangUp reports whether err says, or may hide, that the other side closed the connection.
func IsHangUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET) ||
		errors.Is(err, errNotResent)
}

// WhyHungUp returns the refusal with which the server of client turns new
// connections away, or nil if it finds none before ctx ends.
//
// Redis says why before it hangs up on a client that lacks a password, or is one
// too many. But go-redis takes that for a reply to its greeting, and reports only
// the closed connection, as it would in an outage. So this asks without go-redis.
func WhyHungUp(ctx context.Context, client *redis.Client) error {
	o := client.Options()
	text, failed := strings.CutPrefix(ping(ctx, o), "-")
	signsIn := o.Password != "" || o.Username != "" || hasConnectHooks(o)
	if !failed || ClassifyReply(text) == Outage || strings.HasPrefix(text, "NOPERM") || signsIn && strings.HasPrefix(text, "NOAUTH") {
		return nil
	}
	return replyError(text)
}

// ping returns the reply to a PING on a bare connection, or "" if there is none before ctx ends.
func ping(ctx context.Context, o *redis.Options) string {
	conn, err := o.Dialer(ctx, o.Network, o.Addr)
	if err != nil {
		return ""
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_, _ = io.WriteString(conn, "*1\r\n$4\r\nPING\r\n") // the reply may be there already
	line, _ := bufio.NewReader(conn).ReadString('\n')
	return strings.TrimSpace(line)
}

// Answers reports whether the server of o is there and does not say that it is down. It asks
// without go-redis, and so without the application's hooks.
func Answers(ctx context.Context, o *redis.Options) bool {
	reply := ping(ctx, o)
	return reply != "" && ClassifyReply(reply) != Outage
}

// replyError is a [redis.Error].
type replyError string

func (e replyError) Error() string { return string(e) }

func (replyError) RedisError() {}
