package harness

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
)

var cpuField = regexp.MustCompile(`used_cpu_(?:sys|user):([\d.]+)`)

// RedisCPU returns the processor time that Redis has used, in microseconds.
func RedisCPU(tb testing.TB, rdb *redis.Client) (micros float64) {
	info, err := rdb.Info(tb.Context(), "cpu").Result()
	Check(tb, err)
	for _, field := range cpuField.FindAllStringSubmatch(info, -1) {
		micros += parseFloat(tb, field[1]) * 1e6
	}
	return micros
}

// RedisCommands returns how many commands Redis has run, those in scripts too,
// and its microseconds in scripts. Both count from the last CONFIG RESETSTAT.
func RedisCommands(tb testing.TB, rdb *redis.Client) (commands, scriptMicros float64) {
	info, err := rdb.InfoMap(tb.Context(), "commandstats").Result()
	Check(tb, err)
	for command, stats := range info["Commandstats"] {
		for stat := range strings.SplitSeq(stats, ",") {
			switch name, text, _ := strings.Cut(stat, "="); {
			case name == "calls":
				commands += parseFloat(tb, text)
			case name == "usec" && strings.HasPrefix(command, "cmdstat_eval"):
				scriptMicros += parseFloat(tb, text)
			}
		}
	}
	return commands, scriptMicros
}

func parseFloat(tb testing.TB, text string) float64 {
	value, err := strconv.ParseFloat(text, 64)
	Check(tb, err)
	return value
}
