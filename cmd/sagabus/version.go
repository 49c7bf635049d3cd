package main

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// buildVersion is the module's version. In a checkout, Go makes one of the commit.
func buildVersion() string {
	if build, isKnown := debug.ReadBuildInfo(); isKnown && build.Main.Version != "" {
		return build.Main.Version
	}
	return "(devel)"
}

func (a *app) version() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Print the version", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			v := struct {
				Version  string `json:"version"`
				Go       string `json:"go"`
				Platform string `json:"platform"`
			}{buildVersion(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
			return a.print(v, func(p page) { p.row(fmt.Sprintf("sagabus %s (%s, %s)", v.Version, v.Go, v.Platform)) })
		},
	}
}
