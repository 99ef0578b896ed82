// Command election has three nodes elect a leader. The first leader resigns,
// the second crashes, and the third takes over. It needs no server.
//
//	go run ./examples/election [-redis URL]
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/examples/internal/demo"
)

const liveness = 2 * time.Second

func main() { demo.Main(run) }

// victory is a node's win, or its failure to campaign.
type victory struct {
	node *core.Client
	term *core.Term
	err  error
}

func run(ctx context.Context, out io.Writer, rdb *redis.Client) error {
	prefix := "qlock-example-" + rand.Text()[:8]
	names := []string{"node-a", "node-b", "node-c"}
	victories := make(chan victory, len(names))
	for _, name := range names {
		node, err := core.New(rdb, core.WithPrefix(prefix), core.WithLabel(name), core.WithLivenessTimeout(liveness))
		if err != nil {
			return err
		}
		defer node.Close()
		go func() {
			term, err := node.Campaign(ctx, "scheduler")
			victories <- victory{node, term, err}
		}()
	}

	start := time.Now()
	say := func(text string) { fmt.Fprintf(out, "%5.1fs  %s\n", time.Since(start).Seconds(), text) }
	say("three nodes campaign; no earlier leader is known, so the winner first waits " + liveness.String())

	var last *core.Term
	for turn := range names {
		won := <-victories
		if won.err != nil {
			return won.err
		}
		if last != nil && (last.Context().Err() == nil || last.Token() >= won.term.Token()) {
			return errors.New("two nodes led at once")
		}
		name, previous := won.node.Identity().Label, "nobody"
		if last = won.term; last.Previous != nil {
			previous = last.Previous.Client.Label
		}
		say(name + " leads, after " + previous)

		if turn == 1 {
			say(name + " goes silent without resigning")
			_ = won.node.Close()
			continue
		}
		say(name + " resigns")
		if err := last.Resign(ctx); err != nil {
			return err
		}
	}
	fmt.Fprintln(out, "OK: each node led once, and never two at a time")
	return nil
}
