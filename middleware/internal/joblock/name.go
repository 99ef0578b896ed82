package joblock

import "strconv"

// Name is a lock's name in JSON. A name may hold any bytes, but JSON cannot hold
// invalid UTF-8 and PostgreSQL refuses a NUL in it, so it is escaped as in Go.
type Name string

// MarshalText implements [encoding.TextMarshaler].
func (n Name) MarshalText() ([]byte, error) { return []byte(n.Escaped()), nil }

// Escaped returns the text that JSON has for the name.
func (n Name) Escaped() string {
	quoted := strconv.Quote(string(n))
	return quoted[1 : len(quoted)-1]
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (n *Name) UnmarshalText(text []byte) error {
	name, err := strconv.Unquote(`"` + string(text) + `"`)
	*n = Name(name)
	return err
}
