// Package joblookup reads what asynq and River have on one job. It imports neither, so that any client can
// look on its store's own server, where the jobs often are. docs/format.md lists the fields that it reads.
package joblookup

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/queuedlock/qlock/core/jobdriver"
)

// With returns a core.ClientOption that has the client look for jobs in finder too. That type's
// parameter is not exported, so the option reaches it by its method.
func With[O ~func(P), P interface{ AddFinder(jobdriver.Finder) }](finder jobdriver.Finder) O {
	return func(config P) { config.AddFinder(finder) }
}

// Finders are the job systems in a client's reach. The zero value has none.
type Finders struct {
	mu  sync.Mutex
	all []*jobdriver.Finder
}

// Add adds a finder, until remove is called.
func (f *Finders) Add(finder jobdriver.Finder) (remove func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.all = append(f.all, &finder)
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.all = slices.DeleteFunc(slices.Clone(f.all), func(other *jobdriver.Finder) bool { return other == &finder })
	}
}

// Find asks each finder, and returns each job once. A failure hides none of the others' jobs.
func (f *Finders) Find(ctx context.Context, id string) (found []jobdriver.StoredJob, failure error) {
	f.mu.Lock()
	all := f.all
	f.mu.Unlock()
	for _, finder := range all {
		jobs, err := (*finder).Find(ctx, id)
		if err != nil {
			failure = err
		}
		for _, job := range jobs {
			if !slices.ContainsFunc(found, func(other jobdriver.StoredJob) bool { return isSame(job, other) }) {
				found = append(found, job)
			}
		}
	}
	return found, failure
}

// isSame leaves out what can change between two reads.
func isSame(a, b jobdriver.StoredJob) bool {
	return a.Queue == b.Queue && a.ID == b.ID && a.Sequence == b.Sequence
}

// Optional returns a finder that takes any failure to mean that its server has no jobs. It is for a
// server that nobody has said to hold any, and on which the client may have no right to read them.
func Optional(finder jobdriver.Finder) jobdriver.Finder { return optional{finder} }

type optional struct{ jobdriver.Finder }

func (o optional) Find(ctx context.Context, id string) ([]jobdriver.StoredJob, error) {
	jobs, _ := o.Finder.Find(ctx, id)
	return jobs, nil
}

// unlessFinished takes a job out of its sequence if it will not run. It keeps its place until its turn, and
// holds the others up only if it has failed as the first.
func unlessFinished(job jobdriver.StoredJob) jobdriver.StoredJob {
	isFirst := job.Queue == job.FirstQueue && job.ID == job.FirstID
	if job.State == "completed" || !isFirst && slices.Contains([]string{"archived", "cancelled", "discarded"}, job.State) {
		job.Sequence, job.FirstQueue, job.FirstID = "", "", ""
	}
	return job
}

// idsIn returns the ids that text may stand for in a queue.
func idsIn(queue, text string) []string {
	if id, found := strings.CutPrefix(text, queue+"/"); found {
		return []string{text, id}
	}
	return []string{text}
}
