//go:build !unix

package exit

// Raise has nothing to do: here an exit code is all that a caller sees.
func (Interruption) Raise() {}
