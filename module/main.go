//go:build unix

// Module is an optional module for Redis and Valkey, which applies the rules of a lock several times as
// cheaply as the script does. "make module" builds it, and docs/redis.md says how to use it.
//
// redis.c has the calls into the server, and this file joins them to package command.
package main

/*
#include "redis.h"
#cgo noescape read_range
#cgo nocallback read_range
#cgo noescape count_range
#cgo nocallback count_range
#cgo noescape publish
#cgo nocallback publish
#cgo noescape update_members
#cgo nocallback update_members
#cgo noescape set_text
#cgo nocallback set_text
#cgo noescape reply
#cgo nocallback reply
*/
import "C"

import (
	"fmt"
	"runtime"
	"strings"
	"time"
	"unsafe"

	"github.com/queuedlock/qlock/module/internal/command"
	"github.com/queuedlock/qlock/module/internal/zset"
)

func main() {}

// The heap is a few megabytes, so more threads for its collector would only spin on the server's other cores.
// With just one, the runtime's monitor would take it away after every call, and be woken by the next.
func init() { runtime.GOMAXPROCS(2) }

// The server runs one command at a time.
var runner = command.Runner{Server: server{}}

// qlockApply answers one call. Its arguments are in one text, and end at the given offsets.
//
//export qlockApply
func qlockApply(all C.text, ends *C.size_t, count C.int) {
	// A panic that reached C would end the server.
	defer func() {
		if cause := recover(); cause != nil {
			server{}.Warn(fmt.Sprint("a call has failed: ", cause))
			C.reply(toC("")) // some of it may have been applied, which an error would deny
		}
	}()
	text, args, start := toGo(all), make([]string, count), 0
	for i, end := range unsafe.Slice(ends, count) {
		args[i], start = text[start:end], int(end)
	}
	if reply, err := runner.Run(args); err != nil {
		C.reply_error(toC(err.Error() + "\x00"))
	} else {
		C.reply(bytesToC(reply))
	}
}

func toC(s string) C.text {
	return C.text{(*C.char)(unsafe.Pointer(unsafe.StringData(s))), C.size_t(len(s))}
}

func bytesToC(b []byte) C.text { return toC(unsafe.String(unsafe.SliceData(b), len(b))) }

func toGo(t C.text) string { return C.GoStringN(t.start, C.int(t.length)) }

// toMembers takes members that are each followed by a NUL.
func toMembers(t C.text) []string {
	members := strings.Split(toGo(t), "\x00")
	return members[:len(members)-1]
}

// server implements [command.Server].
type server struct{}

func (server) Open(argument int) zset.Key { return key(C.open_key(C.int(argument))) }

func (server) Publish(channel, message string, sharded bool) bool {
	return bool(C.publish(toC(channel), toC(message), C.bool(sharded)))
}

func (server) Info(section string) string { return toGo(C.info(toC(section))) }

func (server) Warn(message string) { C.log_warning(toC(message)) }

// key implements [zset.Key] for the key that is open. Its value is that key's type in the module API.
type key uint8

func (k key) Kind() zset.Kind {
	switch k {
	case C.TYPE_EMPTY:
		return zset.Missing
	case C.TYPE_STRING:
		return zset.String
	case C.TYPE_ZSET:
		return zset.SortedSet
	default:
		return zset.Foreign
	}
}

func (key) Text() string { return toGo(C.read_text()) }

func (key) First(from, to string, n int) []string {
	return toMembers(C.read_range(toC(from), toC(to), C.long(n), false))
}

func (key) Last(from, to string, n int) []string {
	return toMembers(C.read_range(toC(from), toC(to), C.long(n), true))
}

func (key) Count(from, to string) int {
	n := C.count_range(toC(from), toC(to))
	if n < 0 {
		panic(zset.ErrUnreadable)
	}
	return int(n)
}

func (key) Slice(first, last int) []string {
	return toMembers(C.read_slice(C.longlong(first), C.longlong(last)))
}

func (key) SetText(text []byte, life time.Duration) {
	C.set_text(bytesToC(text), C.longlong(life.Milliseconds()))
}

func (key) Update(add, remove []byte, life time.Duration) {
	C.update_members(bytesToC(add), bytesToC(remove), C.longlong(life.Milliseconds()))
}

func (key) Delete() { C.delete_key() }
