package main

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// releasedList has a line for each command and flag that the user docs of commit 975bf69
// show. A * stands for every command.
const releasedList = "testdata/released.txt"

// spellings returns all that can be typed, from cmd down.
func spellings(cmd *cobra.Command) (lines []string) {
	lines = append(lines, cmd.CommandPath())
	add := func(path string, flags *pflag.FlagSet) {
		flags.VisitAll(func(f *pflag.Flag) { lines = append(lines, path+" --"+f.Name+" "+f.Value.Type()) })
	}
	add(cmd.CommandPath()+" *", cmd.PersistentFlags())
	add(cmd.CommandPath(), cmd.LocalFlags())
	add(cmd.CommandPath(), cmd.InheritedFlags())
	for _, sub := range cmd.Commands() {
		lines = append(lines, spellings(sub)...)
	}
	return lines
}

func wholeRoot() *cobra.Command {
	root := new(app).root()
	root.InitDefaultCompletionCmd()
	return root
}

// missingFrom returns the released spellings that root does not have.
func missingFrom(t *testing.T, root *cobra.Command) (missing []string) {
	t.Helper()
	released, err := os.ReadFile(releasedList)
	if err != nil {
		t.Fatal(err)
	}
	present := spellings(root)
	for line := range strings.Lines(string(released)) {
		if line = strings.TrimSpace(line); !slices.Contains(present, line) {
			missing = append(missing, line)
		}
	}
	return missing
}

func TestTheReleasedCommandsAndFlagsRemain(t *testing.T) {
	for _, line := range missingFrom(t, wholeRoot()) {
		t.Errorf("the last release has %q, which is gone", line)
	}
}

func TestOnlyTheLossOfACommandOrFlagThatTheDocsShowIsFound(t *testing.T) {
	root := wholeRoot()
	root.PersistentFlags().Lookup("timeout").Name = "patience" // not shown
	root.PersistentFlags().Lookup("cacert").Name = "authority"
	for _, cmd := range slices.Clone(root.Commands()) {
		switch cmd.Name() {
		case "sweep":
			root.RemoveCommand(cmd)
		case "run":
			cmd.Flags().Lookup("ttl").Value = cmd.Flags().Lookup("limit").Value
		case "clear":
			cmd.Flags().Lookup("yes").Shorthand = "" // not shown
		}
	}
	want := []string{"qlock * --cacert string", "qlock run --ttl duration", "qlock sweep"}
	if missing := missingFrom(t, root); !slices.Equal(missing, want) {
		t.Errorf("found %q, want %q", missing, want)
	}
}
