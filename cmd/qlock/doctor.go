package main

import (
	"context"
	"errors"
	"io"

	"github.com/spf13/cobra"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/report"
)

type finding struct {
	Node   string `json:"node,omitempty"`
	Topic  string `json:"topic"`
	Detail string `json:"detail"`
	Danger bool   `json:"danger"`
}

func (a *app) doctor() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Check the store for what endangers locks or slows them down",
		Args:  cobra.NoArgs,
		RunE: a.connected(func(ctx context.Context, locks *core.Client, _ []string) error {
			found, err := locks.Check(ctx)
			if err != nil {
				return err
			}
			var verdict error
			findings := []finding{{Topic: "connection", Detail: "every server answers"}}
			for _, f := range found {
				f.Detail = a.Redact(f.Detail)
				if findings = append(findings, finding(f)); f.Danger {
					verdict = errors.New("this store endangers locks, or slows them down")
				}
			}
			return errors.Join(output(a, findings, printFindings), verdict)
		}),
	}
}

func printFindings(w io.Writer, findings []finding) {
	var rows [][]string
	for _, f := range findings {
		result := "ok"
		if f.Danger {
			result = "DANGER"
		}
		rows = append(rows, []string{result, report.Message(f.Node), f.Topic, report.Message(f.Detail)})
	}
	table(w, []string{"RESULT", "NODE", "CHECK", "DETAIL"}, rows)
}
