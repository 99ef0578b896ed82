package redisx

import (
	"reflect"
	"strings"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// hookDetector returns a function that reports whether client has hooks by then.
// go-redis has no method for that, so it reads the list where the known versions keep
// it. With any other version it reports that there are hooks, which costs only speed.
func hookDetector(client *redis.Client) func() bool {
	listType := reflect.TypeFor[[]redis.Hook]()
	mixin := reflect.ValueOf(client).Elem().FieldByName("hooksMixin")
	if mixin.Kind() != reflect.Struct {
		return func() bool { return true }
	}
	if list := mixin.FieldByName("slice"); list.IsValid() && list.Type() == listType {
		return func() bool { return list.Len() > 0 }
	}
	// Later versions have a *atomic.Pointer to a struct whose first field is the list.
	if state := mixin.FieldByName("state"); state.Kind() == reflect.Pointer {
		// An atomic.Pointer[T] starts with an empty array of *T.
		if box := state.Type().Elem(); strings.HasPrefix(box.String(), "atomic.Pointer[") && startsWith(box.Field(0).Type.Elem(), listType) {
			list := (*atomic.Pointer[[]redis.Hook])(state.UnsafePointer())
			return func() bool { return len(*list.Load()) > 0 }
		}
	}
	return func() bool { return true }
}

// startsWith reports whether pointer leads to a struct whose first field has the type first.
func startsWith(pointer, first reflect.Type) bool {
	if pointer.Kind() != reflect.Pointer || pointer.Elem().Kind() != reflect.Struct {
		return false
	}
	return pointer.Elem().NumField() > 0 && pointer.Elem().Field(0).Type == first
}
