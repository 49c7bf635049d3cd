package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
)

var errFindings = errors.New("this build cannot handle all that is waiting: do not deploy it")

// check lets each container open the back end itself, so that none is created.
func check(ctx context.Context, only string, out io.Writer) (verdict error) {
	if only == customer {
		return errors.New("the customer is no service: pass order, payment or shipping to -only, or leave it out")
	}
	for _, name := range slices.Sorted(maps.Keys(services)) {
		if only != "" && only != name {
			continue
		}
		container := services[name]()

		report, err := container.Check(ctx)
		if err != nil {
			return err
		}
		fmt.Fprintln(out, report)
		if !report.OK() {
			verdict = errFindings
		}
	}
	return verdict
}
