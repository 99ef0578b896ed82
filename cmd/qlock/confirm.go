package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
)

// askToGoAhead returns nil if the person answers yes.
func askToGoAhead(ctx context.Context) error {
	fmt.Fprint(os.Stderr, "Go ahead? [y/N] ")
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answers:
		if answer != "y" && answer != "yes" {
			return errors.New("nothing was changed: answer y, or pass --yes")
		}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
