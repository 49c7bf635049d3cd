package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sagabus/sagabus/internal/message/seal"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/internal/ops/rekey"
)

func (a *app) keys() *cobra.Command {
	return group("keys", "Make an encryption key, reseal what is stored, and see which keys are needed", a.keysNew(), a.keysStatus(), a.keysReseal())
}

func (a *app) keysNew() *cobra.Command {
	return &cobra.Command{
		Use: "new [ID]", Short: "Print a new key for SAGABUS_KEYS", Args: cobra.MaximumNArgs(1),
		Long: `Print a new key for SAGABUS_KEYS, as ID:BASE64. The id defaults to the date and
a few random characters. Keep the key safe: what it encrypts is lost without it.`,
		Example: `  export SAGABUS_KEYS=$(sagabus keys new)`,
		RunE: func(_ *cobra.Command, args []string) error {
			id := time.Now().UTC().Format("20060102-") + strings.ToLower(rand.Text()[:4])
			if len(args) > 0 {
				id = strings.TrimSpace(args[0])
			}
			entry, err := seal.NewEntry(id)
			if err != nil {
				return fmt.Errorf("the key cannot be made: %w", err)
			}
			return a.print(map[string]string{"id": id, "key": entry}, func(p page) { p.row(entry) })
		},
	}
}

func containersFlag(cmd *cobra.Command, o *rekey.Options) {
	cmd.Flags().StringSliceVar(&o.Containers, "containers", nil, "your blob containers in which nothing has been encrypted yet")
}

func (a *app) keysStatus() *cobra.Command {
	var o rekey.Options
	cmd := &cobra.Command{
		Use: "status [ID]", Short: "Count what each key encrypts, and say whether it can go", Args: cobra.MaximumNArgs(1),
		Long: `Count what each key encrypts, and say whether it can go. It reads all that is
stored. Given a key's id, it exits with 1 while that key is still needed.`,
		RunE: a.connected(func(ctx context.Context, args []string) error {
			report, err := a.walkKeys(ctx, "Reading", o)
			if err != nil || len(args) == 0 {
				return err
			}
			switch i := slices.IndexFunc(report.Keys, func(k rekey.Key) bool { return k.ID == strings.TrimSpace(args[0]) }); {
			case i < 0: // not quoted, since it may be a whole key
				return inspect.NotFound("no key has that id: pass one of those listed")
			case !report.Keys[i].CanGo:
				return fmt.Errorf("keep the key %s: %s", report.Keys[i].ID, report.Keys[i].NeededFor)
			}
			return nil
		}),
	}
	containersFlag(cmd, &o)
	return cmd
}

func (a *app) keysReseal() *cobra.Command {
	o := rekey.Options{Reseal: true}
	cmd := &cobra.Command{
		Use: "reseal", Short: "Encrypt with the first key what is clear or under another key", Args: cobra.NoArgs,
		Long: `Encrypt with the first key what is clear or under another key. Run it once every
process has that key first. Services may keep running. It is safe to interrupt,
and to run again. It exits with 1 if something is damaged or needs a missing key.`,
		RunE: a.connected(func(ctx context.Context, _ []string) error {
			report, err := a.walkKeys(ctx, "Resealing", o)
			if err == nil && report.Skipped > 0 {
				err = fmt.Errorf("%s could not be resealed", inspect.Count(report.Skipped, "item"))
			}
			return err
		}),
	}
	containersFlag(cmd, &o)
	return cmd
}

func (a *app) walkKeys(ctx context.Context, verb string, o rekey.Options) (rekey.Report, error) {
	o.Progress = a.progress(verb)
	report, err := rekey.Walk(ctx, seam.Open(a.backend), a.inspector, o)
	if done := report.Resealed; o.Reseal && (err == nil || done != rekey.Counts{}) {
		a.note("Resealed %s, %s and %s.", inspect.Count(done.Rows, "row"), inspect.Count(done.Messages, "message"), inspect.Count(done.Blobs, "blob"))
	}
	if err != nil {
		return report, err
	}
	for _, warning := range slices.Concat(report.Problems, report.Unseen) {
		a.note("Warning: %s.", warning)
	}
	return report, a.print(report, func(p page) {
		p.row("KEY", "ROWS", "MESSAGES", "BLOBS", "LAST USED", "CAN GO")
		for _, k := range report.Keys {
			lastUsed, canGo := "never", "yes"
			if !k.LastUsed.IsZero() {
				lastUsed = inspect.Relative(k.LastUsed)
			}
			if !k.CanGo {
				canGo = "no: " + k.NeededFor
			}
			p.row(k.ID, k.Stored.Rows, k.Stored.Messages, k.Stored.Blobs, lastUsed, canGo)
		}
		p.row("(clear)", report.Clear.Rows, report.Clear.Messages, report.Clear.Blobs, "-", "-")
	})
}
