package redisstore

import (
	"crypto/sha1"
	"embed"
	"fmt"
)

//go:embed lua
var luaFiles embed.FS

var (
	// Redis defines a script's functions anew on every call. So each way to apply an
	// operation is inside a function, which runs only if that way is needed.
	script = lua("single", "prelude", "quarantine", "fastpath", "common") +
		loader("load_mutex", lua("mutex"), "apply") +
		loader("load_others", lua("index", "summaries"), "others") +
		loader("load_general", lua("write", "lock", "flow", "queue", "rounds", "idle", "wake", "status", "grant", "ops")+
			loader("load_rare", lua("rare_ops", "standby"), "")+lua("general"), "apply") +
		lua("apply")
		// The script's hash is boxed once, and not for each command.
	scriptSHAArg any = fmt.Sprintf("%x", sha1.Sum([]byte(script)))
)

// loader returns a Lua function that runs body, and returns the local named result.
func loader(name, body, result string) string {
	return "local function " + name + "()\n" + body + "return " + result + "\nend\n"
}

// lua joins files of the lua directory.
func lua(names ...string) string {
	var joined []byte
	for _, name := range names {
		source, err := luaFiles.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err)
		}
		joined = append(joined, source...)
	}
	return string(joined)
}
