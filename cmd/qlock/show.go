package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/queuedlock/qlock/cmd/qlock/internal/exit"
	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/report"
)

// maxNotes is how many characters of metadata fit in a table. JSON has it all.
const maxNotes = 100

// shown is a lock, and the job that was asked about if it is there.
type shown struct {
	report.Detail
	Job *report.Request `json:"job,omitempty"`
	// JobIsFirst says that it is the first job of one of the sequences.
	JobIsFirst bool `json:"job_is_first,omitempty"`
}

func (a *app) show() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "show NAME | --job ID",
		Short:             "Say who holds a lock, who is in line, and what they wait for",
		Example:           "  qlock show account:7\n  qlock show account:7 --job 4211\n  qlock show --job 4211",
		ValidArgsFunction: a.completeAnyName,
	}
	limit := a.maxFlag(cmd, 20)
	job := cmd.Flags().String("job", "", "say where the job with this `id` stands; without a name, look in every lock")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 && *job != "" {
			return nil
		}
		return cobra.ExactArgs(1)(cmd, args)
	}
	cmd.RunE = a.connected(func(ctx context.Context, locks *core.Client, args []string) (err error) {
		if len(args) == 0 {
			return a.findJob(ctx, locks, *job)
		}
		var s shown
		if s.Detail, err = report.Describe(ctx, locks, args[0], limit()); err != nil {
			return err
		}
		if *job != "" {
			if s.Job, err = report.FindJob(ctx, locks, args[0], *job); err != nil {
				return err
			}
			s.JobIsFirst = slices.ContainsFunc(s.Sequences, func(q report.Sequence) bool { return q.First.Is(*job) })
			s.Summary = append(s.Summary, "Job "+report.Text(*job)+" "+s.standing())
		}
		return output(a, s, func(w io.Writer, s shown) { printDetail(w, s.Detail) })
	})
	return cmd
}

// findJob lists the locks that the job id holds or waits for.
func (a *app) findJob(ctx context.Context, locks *core.Client, id string) error {
	var found report.Ranking
	for lock, err := range report.WithJobs(ctx, locks, report.Survey(ctx, locks, ""), func(job report.Job) bool { return job.Is(id) }) {
		if err != nil {
			return err
		}
		if lock.Status == report.Unreadable {
			exit.Say("%s cannot be read, so it was not searched", report.Text(lock.Name))
		}
		if len(lock.Jobs) > 0 {
			found.Add(lock)
		}
	}
	return output(a, found.List(), func(w io.Writer, list report.List) {
		if list.Total == 0 {
			fmt.Fprintf(w, "Job %s neither holds a lock nor is in a line. Look in its job system: it may not have started, or may be behind an ordered job.\n", report.Text(id))
			return
		}
		var rows [][]string
		for _, lock := range list.Locks {
			for _, place := range lock.Jobs {
				rows = append(rows, []string{report.Text(lock.Name), status(lock), report.Text(place.Job.Namespace), place.Brief()})
			}
		}
		table(w, []string{"LOCK", "STATUS", "NAMESPACE", "JOB"}, rows)
	})
}

// standing continues a sentence about the job that was asked about.
func (s *shown) standing() string {
	const first = "is the first of the ordered jobs, and "
	switch {
	case s.JobIsFirst && s.Job == nil:
		return first + "any others wait for it."
	case s.JobIsFirst:
		return first + standingInLock(s.Job)
	case s.Job == nil && s.Behind() > 0:
		return standingInLock(nil) + " It may be among the ordered jobs behind the first, which only their job system lists."
	default:
		return standingInLock(s.Job)
	}
}

func standingInLock(job *report.Request) string {
	switch {
	case job == nil:
		return "neither holds this lock nor is in its line."
	case job.State == core.StateHeld:
		return fmt.Sprintf("has held the lock for %s.", job.Age())
	case job.WaitsFor != "":
		return fmt.Sprintf("is number %s in line, and waits for another of its locks, %s.", report.Number(job.Position), report.Text(job.WaitsFor))
	default:
		return fmt.Sprintf("is number %s in line (%s), there for %s.", report.Number(job.Position), job.State, job.Age())
	}
}

func printDetail(w io.Writer, d report.Detail) {
	fmt.Fprintf(w, "%s is %s\n", report.Text(d.Name), status(d.Lock))
	for _, sentence := range d.Summary {
		fmt.Fprintln(w, " ", sentence)
	}
	var holders, line [][]string
	for _, r := range d.Holders {
		holders = append(holders, []string{r.Client.String(), r.Job.String(), r.Age(), r.Left(), strconv.FormatInt(r.Token, 10), notes(r)})
	}
	for _, r := range d.Line {
		line = append(line, []string{strconv.Itoa(r.Position), string(r.State), r.Age(), r.Job.String(), r.Client.String(), notes(r)})
	}
	if len(holders) > 0 {
		fmt.Fprintln(w)
		table(w, []string{"HOLDER", "JOB", "HELD", "LEFT", "TOKEN", "NOTES"}, holders)
		printRest(w, d.Holding, len(holders))
	}
	if len(line) > 0 {
		fmt.Fprintln(w)
		table(w, []string{"LINE", "STATE", "WAITED", "JOB", "CLIENT", "NOTES"}, line)
		printRest(w, d.InLine(), len(line))
	}
}

func notes(r report.Request) string {
	text := []rune(strings.Join(r.Notes(), ", "))
	if len(text) > maxNotes {
		return string(text[:maxNotes]) + "..."
	}
	return string(text)
}
