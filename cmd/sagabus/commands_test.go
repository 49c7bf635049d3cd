package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const snapshot = "testdata/commands.txt"

func TestTheReleasedCommandsAndFlagsStillStand(t *testing.T) {
	content, err := os.ReadFile(snapshot)
	if err != nil {
		t.Fatal(err)
	}
	promised, current := slices.Collect(strings.Lines(string(content))), describe(new(app).root())
	for _, line := range promised {
		if !slices.Contains(current, line) {
			t.Errorf("scripts that rely on this would break:\n%s", line)
		}
	}
	for _, line := range current {
		if !slices.Contains(promised, line) {
			t.Errorf("users would come to rely on this; if that is meant, add it to %s:\n%s", snapshot, line)
		}
	}
}

func describe(cmd *cobra.Command) []string {
	lines := []string{cmd.CommandPath() + "\n"}
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		lines = append(lines, fmt.Sprintf("%s --%s %s\n", cmd.CommandPath(), f.Name, f.Value.Type()))
		if f.Shorthand != "" {
			lines = append(lines, fmt.Sprintf("%s -%s is --%s\n", cmd.CommandPath(), f.Shorthand, f.Name))
		}
	})
	for _, child := range cmd.Commands() {
		lines = append(lines, describe(child)...)
	}
	return lines
}
