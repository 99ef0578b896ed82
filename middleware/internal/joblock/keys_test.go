package joblock

import (
	"context"
	"errors"
	"testing"

	"github.com/queuedlock/qlock/core"
)

// In these tests a job is the text of its type.
type key = func(context.Context, string) (string, error)

func itself(job string) string { return job }

func TestKeysChooseByTypeAndFallBack(t *testing.T) {
	byType := ByType("test", itself, map[string]key{"send": Fixed[string]("test", "vendor")})
	either := FirstOf[string]("test", []key{byType, Fixed[string]("test", "rest")})
	for _, c := range []struct {
		key       key
		job, want string
	}{{byType, "send", "vendor"}, {byType, "send:later", ""}, {either, "send", "vendor"}, {either, "other", "rest"}} {
		if got, err := c.key(t.Context(), c.job); got != c.want || err != nil {
			t.Errorf("%s got %q, %v; want %q", c.job, got, err, c.want)
		}
	}
}

func TestKeysPanicOnNonsense(t *testing.T) {
	for name, build := range map[string]func(){
		"an empty name": func() { Fixed[string]("test", "") },
		"no types":      func() { ByType("test", itself, map[string]key{}) },
		"a nil key":     func() { ByType("test", itself, map[string]key{"send": nil}) },
	} {
		t.Run(name, func(t *testing.T) {
			defer func() {
				if err, _ := recover().(error); !errors.Is(err, core.ErrInvalid) {
					t.Errorf("got %v, want ErrInvalid", err)
				}
			}()
			build()
		})
	}
}

func TestFurtherLocksAreRefusedWhereTheyMakeNoSense(t *testing.T) {
	locks, fixed := core.NewInMemory(), Fixed[string]("test", "k")
	defer locks.Close()
	for name, set := range map[string]func(*Settings[string]){
		"skip":        func(s *Settings[string]) { s.AddAlso(fixed, nil); s.Policy = core.PolicySkip },
		"coalesce":    func(s *Settings[string]) { s.AddAlso(fixed, nil); s.Policy = core.PolicyCoalesce },
		"no key":      func(s *Settings[string]) { s.AddAlso(nil, nil) },
		"bad options": func(s *Settings[string]) { s.AddAlso(fixed, []core.Option{core.WithBurst(2)}) },
	} {
		var s Settings[string]
		set(&s)
		if _, err := NewGuard("test", locks, fixed, s); !errors.Is(err, core.ErrInvalid) {
			t.Errorf("%s: got %v, want ErrInvalid", name, err)
		}
	}
}
