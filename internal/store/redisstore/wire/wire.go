// Package wire has the texts that pass between a client and Redis, and those that a lock's key holds.
// The client encodes operations and decodes results. The module does the reverse, as the script does
// in Lua.
package wire

import "github.com/queuedlock/qlock/internal/store"

const (
	// Command is the module's. It takes the arguments of EVALSHA for the script, with Version for the hash.
	// A last one names the client, whose own notifications then come with the reply.
	Command = "qlock.apply"
	// Version changes whenever the operations, their results or the rules of a lock do. A client
	// then leaves an older module alone.
	Version = "1"
	// Separator is between the texts of a reply.
	Separator = "\x00"
	// NotificationMark comes before each of those, at the end of the reply.
	NotificationMark = "\x01"
	// Declined is the module's reply to an operation that it leaves to the script, having changed nothing.
	Declined = "?"
	// KeyVerb has the module reply with the operation's key.
	KeyVerb = "key"
	// EchoVerb has the server send the client EchoMessage.
	EchoVerb = "echo"
	// EchoMessage is no notification, and only shows that one would arrive.
	EchoMessage = "1"
	// AnyPass skips the check for a loss of data, on every server.
	AnyPass = "any"
)

// InModule reports whether the module applies op. The others are rare, and do not share the rules of
// a lock. Clearing one has to find and delete a damaged key.
func InModule(op store.Op) bool {
	switch op := op.(type) {
	case store.Evict:
		return !op.Waiters
	case store.LockOp, store.Echo:
		return true
	default:
		return false
	}
}
