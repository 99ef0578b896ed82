package report

import (
	"context"
	"errors"
	"iter"
	"sync"

	"github.com/queuedlock/qlock/core"
)

const (
	// batchSize is how many names are asked about at once, to share round trips.
	batchSize = 100
	// maxRemembered bounds the names that a survey keeps so as not to repeat them.
	maxRemembered = 4096
)

// Survey is [Scan] with ordered jobs: locks carry their sequences, and a name that
// has a sequence but no lock comes too. Its memory is bounded. If the sequences
// are refused, it yields the locks alone.
func Survey(ctx context.Context, locks *core.Client, prefix string) iter.Seq2[Lock, error] {
	return func(yield func(Lock, error) bool) {
		// The names with sequences go first, and the scan leaves them out. The other
		// way round would lose or repeat those whose locks come and go meanwhile.
		seen, forgot := map[string]bool{}, false
		read := func(group []core.Sequence) (Lock, error) { return readLock(ctx, locks, group[0].First.Lock, group) }
		for lock, err := range inBatches(byName(locks.Sequences(ctx, prefix)), read) {
			if errors.Is(err, core.ErrRefused) {
				forgot = false // a sequence no longer proves that its name has come
				break
			}
			if !yield(lock, err) || err != nil {
				return
			}
			if forgot = len(seen) == maxRemembered; !forgot {
				seen[lock.Name] = true
			}
		}
		rest := inBatches(Scan(ctx, locks, prefix), func(lock Lock) (Lock, error) { return refine(ctx, locks, lock) })
		if forgot {
			rest = withoutSequences(ctx, locks, rest)
		}
		for lock, err := range rest {
			if !seen[lock.Name] && !yield(lock, err) {
				return
			}
		}
	}
}

// Read returns one name as [Survey] would, or a [Free] lock.
func Read(ctx context.Context, locks *core.Client, name string) (Lock, error) {
	sequences, err := sequencesOf(ctx, locks, name)
	if err != nil && !errors.Is(err, core.ErrRefused) {
		return Lock{}, err
	}
	return readLock(ctx, locks, name, sequences)
}

func readLock(ctx context.Context, locks *core.Client, name string, sequences []core.Sequence) (Lock, error) {
	info, err := locks.Inspect(ctx, name)
	lock, err := lockOf(name, info, err)
	if err == nil {
		lock, err = refine(ctx, locks, lock)
	}
	if err != nil {
		return Lock{}, err
	}
	lock.attach(sequences, info.Time)
	return lock, nil
}

// sequencesOf returns the sequences of one name, one for each namespace.
func sequencesOf(ctx context.Context, locks *core.Client, name string) (found []core.Sequence, _ error) {
	for s, err := range locks.Sequences(ctx, name) {
		if err != nil || s.First.Lock != name {
			return found, err
		}
		found = append(found, s)
	}
	return found, nil
}

// withoutSequences leaves out the locks that have a sequence.
func withoutSequences(ctx context.Context, locks *core.Client, all iter.Seq2[Lock, error]) iter.Seq2[Lock, error] {
	check := func(lock Lock) (Lock, error) {
		sequences, err := sequencesOf(ctx, locks, lock.Name)
		if err != nil && !errors.Is(err, core.ErrRefused) {
			return Lock{}, err
		}
		lock.attach(sequences, lock.Counted.JoinedBy)
		return lock, nil
	}
	return func(yield func(Lock, error) bool) {
		for lock, err := range inBatches(all, check) {
			if len(lock.Sequences) == 0 && !yield(lock, err) {
				return
			}
		}
	}
}

// byName groups the sequences of each name, which come together. It leaves out
// those of a name that no lock can have, which only damage can cause.
func byName(all iter.Seq2[core.Sequence, error]) iter.Seq2[[]core.Sequence, error] {
	return func(yield func([]core.Sequence, error) bool) {
		var group []core.Sequence
		for s, err := range all {
			if len(group) > 0 && s.First.Lock != group[0].First.Lock {
				if !yield(group, nil) {
					return
				}
				group = nil
			}
			if err != nil {
				yield(nil, err)
				return
			}
			if n := len(s.First.Lock); n > 0 && n <= core.MaxNameLen {
				group = append(group, s)
			}
		}
		if len(group) > 0 {
			yield(group, nil)
		}
	}
}

// inBatches yields read of each item, in order, and runs a batch of reads at once.
// An error ends it.
func inBatches[T, R any](items iter.Seq2[T, error], read func(T) (R, error)) iter.Seq2[R, error] {
	return func(yield func(R, error) bool) {
		var (
			results [batchSize]R
			errs    [batchSize]error
			reading sync.WaitGroup
			n       int
		)
		flush := func() bool {
			reading.Wait()
			for i := range n {
				if !yield(results[i], errs[i]) || errs[i] != nil {
					return false
				}
			}
			n = 0
			return true
		}
		for item, err := range items {
			if err != nil {
				if flush() {
					yield(*new(R), err)
				}
				return
			}
			i := n
			reading.Go(func() { results[i], errs[i] = read(item) })
			if n++; n == batchSize && !flush() {
				return
			}
		}
		flush()
	}
}
