package main

import (
	"context"
	"fmt"
	"io"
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
	report.Standing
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
	var jobs jobFlags
	jobs.addTo(cmd)
	cmd.PreRunE = func(*cobra.Command, []string) error { return jobs.check() }
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 && *job != "" {
			return nil
		}
		return cobra.ExactArgs(1)(cmd, args)
	}
	cmd.RunE = a.connectedWith(&jobs, func(ctx context.Context, locks *core.Client, args []string) (err error) {
		if len(args) == 0 {
			return a.findJob(ctx, locks, *job)
		}
		var s shown
		if s.Detail, err = report.Describe(ctx, locks, args[0], limit()); err != nil {
			return err
		}
		if *job != "" {
			if s.Standing, err = s.StandingOf(ctx, locks, *job); err != nil {
				return err
			}
			s.Summary = append(s.Summary, s.Said...)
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
	where, err := report.Locate(ctx, locks, id)
	if err != nil {
		return err
	}
	list := found.List()
	list.Add(where)
	return output(a, list, func(w io.Writer, list report.List) { printPlaces(w, id, list) })
}

func printPlaces(w io.Writer, id string, list report.List) {
	if list.Total == 0 {
		fmt.Fprintf(w, "Job %s neither holds a lock nor is in a line.\n", report.Text(report.JobID(id)))
		if len(list.Remarks) == 0 {
			fmt.Fprintln(w, "Look in its job system: it may not have started.")
		}
		for _, remark := range list.Remarks {
			fmt.Fprintln(w, remark)
		}
		return
	}
	var rows [][]string
	for _, lock := range list.Locks {
		for _, place := range lock.Jobs {
			namespace := place.Job.Namespace
			if namespace != "" {
				namespace = report.Text(namespace)
			}
			rows = append(rows, []string{report.Text(lock.Name), status(lock), namespace, place.Brief(), ordered(lock)})
		}
	}
	table(w, []string{"LOCK", "STATUS", "NAMESPACE", "JOB", "ORDERED JOBS"}, rows)
	fmt.Fprintln(w, "qlock show NAME says what a lock waits for, and what to do.")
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
