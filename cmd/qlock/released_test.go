package main

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// releasedList has a line for each command, flag and shorthand of the last release.
const releasedList = "testdata/released.txt"

var release = flag.Bool("release", false, "replace "+releasedList+" with the present commands and flags")

// spellings returns all that can be typed, from cmd down.
func spellings(cmd *cobra.Command) (lines []string) {
	cmd.InitDefaultHelpFlag()
	cmd.InitDefaultVersionFlag()
	path := cmd.CommandPath()
	lines = append(lines, path)
	add := func(f *pflag.Flag) {
		lines = append(lines, path+" --"+f.Name+" "+f.Value.Type())
		if f.Shorthand != "" {
			lines = append(lines, path+" -"+f.Shorthand+" for --"+f.Name)
		}
	}
	cmd.LocalFlags().VisitAll(add)
	cmd.InheritedFlags().VisitAll(add)
	for _, sub := range cmd.Commands() {
		if !sub.Hidden {
			lines = append(lines, spellings(sub)...)
		}
	}
	return lines
}

func wholeRoot() *cobra.Command {
	root := new(app).root()
	root.InitDefaultHelpCmd()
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
	if *release {
		if err := os.WriteFile(releasedList, []byte(strings.Join(spellings(wholeRoot()), "\n")+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, line := range missingFrom(t, wholeRoot()) {
		t.Errorf("the last release has %q, which is gone", line)
	}
}

func TestARemovedCommandFlagOrShorthandIsFound(t *testing.T) {
	root := wholeRoot()
	for _, cmd := range slices.Clone(root.Commands()) {
		switch cmd.Name() {
		case "sweep":
			root.RemoveCommand(cmd)
		case "run":
			cmd.Flags().Lookup("ttl").Name = "time-to-live"
		case "clear":
			cmd.Flags().Lookup("yes").Shorthand = ""
		}
	}
	missing := missingFrom(t, root)
	for _, want := range []string{"qlock sweep", "qlock run --ttl duration", "qlock clear -y for --yes"} {
		if !slices.Contains(missing, want) {
			t.Errorf("%q is not in %q", want, missing)
		}
	}
}
