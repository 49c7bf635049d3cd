package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/internal/run/sagas"
)

func (a *app) sagasParts() *cobra.Command {
	var q sagas.PartQuery
	cmd := &cobra.Command{
		Use: "parts SERVICE SAGA KEY [JOIN]", Short: "List the parts that an instance has forked, and their child sagas",
		Args: cobra.RangeArgs(3, 4), ValidArgsFunction: a.completeService,
		Long: `List the parts that an instance has forked, and their child sagas.

A part shows once it has been handled, has failed or is starting a child. Its id is
also its conversation's, so ` + "`sagabus trace ID`" + ` shows what it did.`,
		RunE: a.connected(func(ctx context.Context, args []string) error {
			found, err := a.inspector.SagasByKey(ctx, args[0], args[1], args[2])
			if err != nil {
				return err
			}
			if len(found) == 0 {
				return a.noSaga(ctx, inspect.Selector{SagaService: args[0], SagaName: args[1], SagaKey: args[2]})
			}
			listed, err := a.inspector.Parts(ctx, found[0], strings.Join(args[3:], ""), q)
			if err != nil {
				return err
			}
			if listed.Next != "" && !a.isJSON {
				defer a.note("There are more: raise --limit, or pass --cursor %s", listed.Next)
			}
			return a.print(listed, func(p page) {
				p.join(listed.Join)
				p.parts(listed.Parts)
			})
		}),
	}
	flags := cmd.Flags()
	flags.BoolVar(&q.OnlyFailed, "failed", false, "only those that failed")
	flags.StringVar(&q.Cursor, "cursor", "", "continue a listing")
	limitFlag(flags, &q.Limit, 50, "show at most this many")
	return cmd
}

func (p page) join(j inspect.Join) {
	p.field("Join", fmt.Sprintf("%s (%s): %s", j.Name, j.Status, j.Progress))
}

// relation is written as the arguments of `sagas show`.
func relation(r inspect.Relation) string { return r.Service + " " + r.Saga + " " + r.Key }

func (p page) family(f inspect.Family) {
	if f.Parent != nil {
		p.field("Parent", fmt.Sprintf("%s (join %s)", relation(f.Parent.Relation), f.Parent.Join))
	}
	if f.AwaitedChildren > 0 {
		p.field("Undos", f.Waiting())
	}
	for _, j := range f.Joins {
		p.join(j)
	}
}

func (p page) firstParts(joins []inspect.Join) {
	for _, j := range joins {
		if p.parts(j.First); len(j.First) > 0 && len(j.First) < j.Parts {
			p.row(fmt.Sprintf("`sagabus sagas parts` lists all the parts of %s.", j.Name))
		}
	}
}

func (p page) parts(parts []inspect.Part) {
	if len(parts) == 0 {
		return
	}
	p.row()
	p.row("PART", "ID", "TYPE", "SERVICE", "STATUS", "CHILD", "ERROR")
	for _, part := range parts {
		var children []string
		for _, c := range part.Children {
			children = append(children, relation(c))
		}
		p.row(part.Number, part.ID, part.Type, part.Service, part.Status, strings.Join(children, ", "), inspect.Brief(120, part.Error))
	}
}
