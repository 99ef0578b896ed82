package main

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// rateFlag is the value of --rate. It implements pflag.Value.
type rateFlag struct {
	n   int
	per time.Duration
}

func (r *rateFlag) Set(text string) error {
	count, span, _ := strings.Cut(text, "/")
	if span = cmp.Or(span, "s"); !strings.ContainsAny(span, "0123456789") {
		span = "1" + span
	}
	var badCount, badSpan error
	r.n, badCount = strconv.Atoi(count)
	r.per, badSpan = time.ParseDuration(span)
	if badCount != nil || badSpan != nil {
		return errors.New("a rate is written as 10/s, 100/m or 1/30s")
	}
	return nil
}

func (r *rateFlag) String() string {
	if r.per == 0 {
		return ""
	}
	return fmt.Sprintf("%d/%v", r.n, r.per)
}

func (*rateFlag) Type() string { return "rate" }
