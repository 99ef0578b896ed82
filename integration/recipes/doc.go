// Package recipes has the code of docs/recipes.md, and tests of it. Copy from it: it is
// not meant to be imported.
package recipes
