// Package command is the module's one command, without the calls into Redis.
package command

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/queue"
	"github.com/queuedlock/qlock/internal/store/redisstore/wire"
	"github.com/queuedlock/qlock/module/internal/zset"
)

// Server is Redis, while it runs the command.
type Server interface {
	// Open returns the key that the argument with an index names. It closes the one before.
	Open(argument int) zset.Key
	// Publish sends a message as the caller's user, and reports whether anyone heard it.
	Publish(channel, message string, sharded bool) bool
	// Info returns a section of INFO.
	Info(section string) string
	Warn(message string)
}

// Runner runs the command, one call at a time.
type Runner struct {
	Server Server

	applier zset.Applier
	runID   string
	warned  store.Time
	ops     []store.LockOp
	// own has the notifications for the caller, which go with its reply.
	reply, own []byte
}

var (
	errArguments = errors.New("ERR wrong arguments for '" + wire.Command + "', which only qlock's clients should call")
	errVersion   = errors.New("ERR the qlock module is from another release: build it again")
	errRecheck   = errors.New("RECHECK the server has changed")
)

// firstKey is the index of that argument, after the command's name, the version and the number of keys.
const firstKey = 3

// call is the arguments, which redisstore/lua/single.lua lists.
type call struct {
	keys, ops                               []string
	channels, pass, shardTag, clock, client string
}

func parse(args []string) (c call, _ error) {
	if len(args) < firstKey {
		return c, errArguments
	}
	if args[1] != wire.Version {
		return c, errVersion
	}
	n, err := strconv.Atoi(args[2])
	// The server finds no keys behind "01" or "+1", and so would check no ACL and no slot.
	isPlain := err == nil && args[2][0] >= '1'
	if args = args[firstKey:]; !isPlain || n > (len(args)-3)/4 {
		return c, errArguments
	}
	var rest [4]string
	copy(rest[:], args[4*n:len(args)-1])
	return call{args[:n], args[n : 4*n], rest[0], rest[1], rest[2], rest[3], args[len(args)-1]}, nil
}

// Run returns the script's reply, which is good until the next call. After an error nothing has changed.
func (r *Runner) Run(args []string) ([]byte, error) {
	c, err := parse(args)
	if err != nil {
		return nil, err
	}
	if err := r.decode(&c); err != nil {
		return nil, err
	}
	at, err := r.moment(&c)
	if err != nil {
		return nil, err
	}
	r.reply, r.own = r.reply[:0], r.own[:0]
	for i, op := range r.ops {
		switch {
		case op != nil:
			r.apply(&c, r.Server.Open(firstKey+i), op, at)
		case c.ops[3*i] == wire.KeyVerb:
			r.reply = append(r.reply, c.keys[i]...)
		default:
			r.send(&c, c.ops[3*i+1], wire.EchoMessage)
			r.reply = append(r.reply, byte(store.Absent))
		}
		r.reply = append(r.reply, wire.Separator...)
	}
	r.reply = append(strconv.AppendInt(r.reply, int64(at.Now), 10), r.own...)
	return r.reply, nil
}

// decode fills r.ops, with nil for an operation that is on no lock.
func (r *Runner) decode(c *call) (err error) {
	r.ops = r.ops[:0]
	for i := range c.keys {
		var op store.LockOp
		if verb := c.ops[3*i]; verb != wire.KeyVerb && verb != wire.EchoVerb {
			if op, err = wire.DecodeOp(verb, c.ops[3*i+1], c.ops[3*i+2]); err != nil {
				return fmt.Errorf("%w: %w", errArguments, err)
			}
		}
		r.ops = append(r.ops, op)
	}
	return nil
}

func (r *Runner) apply(c *call, key zset.Key, op store.LockOp, at queue.Moment) {
	result, notifications, err := r.applier.Apply(key, op, at)
	if err != nil {
		if !errors.Is(err, zset.ErrUnreadable) && at.Now.Sub(r.warned).Abs() >= time.Minute {
			r.warned = at.Now
			r.Server.Warn("an operation has failed, and is left to the script: " + err.Error())
		}
		r.reply = append(r.reply, wire.Declined...)
		return
	}
	r.reply = wire.AppendResult(r.reply, &result)
	for i := range notifications {
		if message := wire.EncodeNotification(&notifications[i]); notifications[i].Client == c.client {
			r.own = append(append(r.own, wire.NotificationMark...), message...)
		} else {
			r.send(c, notifications[i].Client, message)
		}
	}
}

// send prefers the shard channel, since a PUBLISH travels to every node.
func (r *Runner) send(c *call, client, message string) {
	if c.shardTag == "" || !r.Server.Publish(c.channels+client+c.shardTag, message, true) {
		r.Server.Publish(c.channels+client, message, false)
	}
}

// moment fails unless the call's pass is this server's. The script makes the check that gives one.
func (r *Runner) moment(c *call) (at queue.Moment, _ error) {
	// Every stored time has 16 digits.
	const earliest, latest = 1e15, 4e15
	now := time.Now().UnixMicro()
	if c.clock != "" {
		now, _ = strconv.ParseInt(c.clock, 10, 64) // 0 is refused
	}
	if now < earliest || now > latest {
		return at, errArguments
	}
	at.Now = store.Time(now)
	if micros, isTest := strings.CutPrefix(c.pass, "+"); isTest {
		left, _ := strconv.ParseUint(micros, 10, 32)
		at.QuarantineEnd = at.Now + store.Time(left)
	} else if c.pass != wire.AnyPass && !r.accepts(c.pass) {
		return at, errRecheck
	}
	return at, nil
}

// accepts reports whether one of the passes has the server's run id and, if it has a count of
// evictions, the present one.
func (r *Runner) accepts(passes string) bool {
	if r.runID == "" {
		r.runID = r.info("server", "run_id")
	}
	for pass := range strings.SplitSeq(passes, " ") {
		if run, evictions, evicts := strings.Cut(pass, "="); run == r.runID && run != "" {
			return !evicts || evictions == r.info("stats", "evicted_keys")
		}
	}
	return false
}

func (r *Runner) info(section, field string) string {
	_, rest, _ := strings.Cut(r.Server.Info(section), "\n"+field+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}
