// Command coreonly imports nothing of qlock but core.
package main

import (
	"fmt"

	"github.com/queuedlock/qlock/core"
)

func main() { fmt.Println(core.New(nil)) }
