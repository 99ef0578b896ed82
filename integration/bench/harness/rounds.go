package harness

import (
	"iter"
	"testing"
)

// Results holds each contender's samples, by its name.
type Results map[string]Samples

// Interleave measures the contenders in turn, round after round, so that a
// change in the machine's speed affects them all. It ranges over names once a round.
func Interleave(rounds int, names iter.Seq[string], measure func(round int, name string) Figures) Results {
	results := Results{}
	for round := range rounds {
		for name := range names {
			if results[name] == nil {
				results[name] = Samples{}
			}
			results[name].Add(measure(round, name))
		}
	}
	return results
}

// Loop measures as many rounds as -benchtime asks for.
func Loop(b *testing.B, measure func() Figures) Samples {
	samples := Samples{}
	for b.Loop() {
		samples.Add(measure())
	}
	return samples
}
