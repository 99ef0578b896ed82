package redisstore

import (
	"crypto/sha1" // Redis names scripts by their SHA-1
	_ "embed"
	"fmt"
)

var (
	//go:embed lua/prelude.lua
	preludeLua string
	//go:embed lua/lock.lua
	lockLua string
	//go:embed lua/queue.lua
	queueLua string
	//go:embed lua/ops.lua
	opsLua string
	//go:embed lua/index.lua
	indexLua string
	//go:embed lua/main.lua
	mainLua string
	//go:embed lua/check.lua
	checkLua string

	// The queue's parts go inside a function, which a call that meets no
	// contention never runs.
	script    = preludeLua + "local function load_queue()\n" + lockLua + queueLua + opsLua + indexLua + "end\n" + mainLua
	scriptSHA = fmt.Sprintf("%x", sha1.Sum([]byte(script)))
)
