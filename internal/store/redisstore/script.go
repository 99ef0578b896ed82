package redisstore

import (
	"crypto/sha1"
	"embed"
	"fmt"
)

//go:embed lua
var luaFiles embed.FS

var (
	// The rare operations are inside a function, so that other calls need not
	// pay for defining them.
	script = lua("prelude") + lua("fastpath") + lua("write") + lua("lock") + lua("queue") + lua("wake") + lua("grant") + lua("status") + lua("ops") +
		"local function load_rare()\n" + lua("rare_ops") + lua("index") + lua("summaries") + "end\n" + lua("apply")
	scriptSHA = fmt.Sprintf("%x", sha1.Sum([]byte(script)))
)

func lua(name string) string {
	source, err := luaFiles.ReadFile("lua/" + name + ".lua")
	if err != nil {
		panic(err)
	}
	return string(source)
}
