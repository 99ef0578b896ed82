// Package slicex has what package slices lacks.
package slicex

// Map returns f of each item, in order. The result is never nil.
func Map[T, U any](items []T, f func(T) U) []U {
	mapped := make([]U, len(items))
	for i, item := range items {
		mapped[i] = f(item)
	}
	return mapped
}
