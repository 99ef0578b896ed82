package dedupe

import "encoding/json"

// Codec turns values into bytes and back. It must be safe for concurrent use.
type Codec[T any] interface {
	Encode(value T) ([]byte, error)
	// Decode must neither change nor keep data, which other callers share.
	Decode(data []byte) (T, error)
}

type jsonCodec[T any] struct{}

// Encode marshals through a pointer, so that a MarshalJSON method on *T is used
// just as Decode uses its UnmarshalJSON.
func (jsonCodec[T]) Encode(value T) ([]byte, error) { return json.Marshal(&value) }

func (jsonCodec[T]) Decode(data []byte) (T, error) {
	var value T
	err := json.Unmarshal(data, &value)
	return value, err
}
