package asynqlock

import (
	"reflect"
	"time"

	"github.com/hibiken/asynq"
	"google.golang.org/protobuf/encoding/protowire"
)

// The numbers of the fields of asynq's task message, which is a protocol buffer of an internal type.
// lua/message.lua has them too.
const (
	typeField     = 1
	payloadField  = 2
	idField       = 3
	retryField    = 5
	retriedField  = 6
	errorField    = 7
	deadlineField = 9
	headersField  = 15
)

// message is what this package needs of a task that is not being delivered.
type message struct {
	task        *asynq.Task
	id, lastErr string
	lastAttempt bool
	expired     bool // its deadline has passed
}

// parseMessage reads as much as it can.
func parseMessage(encoded []byte) message {
	texts, numbers, headers := map[protowire.Number][]byte{}, map[protowire.Number]uint64{}, map[string]string{}
	eachField(encoded, func(field protowire.Number, text []byte, number uint64) {
		texts[field], numbers[field] = text, number
		if field == headersField {
			var pair [3]string // a key is the field 1, and its value the field 2
			eachField(text, func(part protowire.Number, text []byte, _ uint64) { pair[part%3] = string(text) })
			headers[pair[1]] = pair[2]
		}
	})
	deadline := int64(numbers[deadlineField])
	return message{
		task: newTask(string(texts[typeField]), texts[payloadField], headers),
		id:   string(texts[idField]), lastErr: string(texts[errorField]),
		lastAttempt: numbers[retriedField] >= numbers[retryField],
		expired:     deadline > 0 && deadline <= time.Now().Unix(),
	}
}

// eachField calls visit with each field, whose value is a text or a number.
func eachField(encoded []byte, visit func(field protowire.Number, text []byte, number uint64)) {
	for len(encoded) > 0 {
		field, kind, length := protowire.ConsumeField(encoded)
		if length < 0 {
			return
		}
		value := encoded[protowire.SizeTag(field):length]
		if kind == protowire.BytesType {
			text, _ := protowire.ConsumeBytes(value)
			visit(field, text, 0)
		} else {
			number, _ := protowire.ConsumeVarint(value)
			visit(field, nil, number)
		}
		encoded = encoded[length:]
	}
}

// newTask returns a task as a handler would get it. Headers came with asynq 0.26, so the function that
// sets them cannot be named here.
func newTask(taskType string, payload []byte, headers map[string]string) *asynq.Task {
	task := asynq.NewTask(taskType, payload)
	field := reflect.ValueOf(task).Elem().FieldByName("headers")
	if len(headers) > 0 && field.IsValid() && field.Type() == reflect.TypeOf(headers) {
		reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem().Set(reflect.ValueOf(headers))
	}
	return task
}

// withError returns the bytes that, added to a message, replace its last error.
func withError(text string) []byte {
	return protowire.AppendString(protowire.AppendTag(nil, errorField, protowire.BytesType), text)
}
