package joblock

import (
	"fmt"
	"reflect"

	"github.com/queuedlock/qlock/core"
)

// Invalid returns a [core.ErrInvalid] that names its cause.
func Invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", core.ErrInvalid, fmt.Sprintf(format, args...))
}

// Apply calls each option on settings.
func Apply[S any, O ~func(*S)](settings *S, opts []O) error {
	for _, opt := range opts {
		if opt == nil {
			return Invalid("an option is nil")
		}
		opt(settings)
	}
	return nil
}

// IsNil reports whether an interface is nil or holds a nil pointer.
func IsNil(v any) bool {
	value := reflect.ValueOf(v)
	return v == nil || value.Kind() == reflect.Pointer && value.IsNil()
}
