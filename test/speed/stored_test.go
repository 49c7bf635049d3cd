package speed

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/internal/ops/repair"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/sendonly"
	"github.com/sagabus/sagabus/test/internal/workload"
)

// perItem runs work on the embedded file at a size and at ten times that. The time
// for each item should be about the same.
func perItem(b *testing.B, size int, work func(b *testing.B, be *backend.Backend, n int) workload.Result) {
	for _, n := range []int{scaled(size), 10 * scaled(size)} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			repeat(b, func() { b.ReportMetric(1e6/work(b, workload.Open(b, workload.SQLite(b)), n).Rate(), "µs/item") })
		})
	}
}

func BenchmarkStoredPurge(b *testing.B) {
	perItem(b, 2000, func(b *testing.B, be *backend.Backend, n int) workload.Result {
		shard := ledger.For(seam.Open(be), workload.Inbox, "")
		workload.Parallel(b, n, func(i int) error {
			row := ledger.Record{Key: fmt.Sprint("d:", i)}
			_, err := shard.Write(b.Context(), row.Overwrite(), shard.Expire(time.Now(), ledger.Expiry{Rows: []string{row.Key}}))
			return err
		})
		result := workload.Timed(n, func() { workload.Must(b, shard.Purge(b.Context(), ledger.Purge{Cutoff: time.Now()})) })
		left, err := shard.List(b.Context(), "-", "~", 1)
		workload.Must(b, err)
		workload.Expect(b, "rows left", len(left), 0)
		return result
	})
}

// BenchmarkStoredPoison lists a poison queue, and retries every second message.
func BenchmarkStoredPoison(b *testing.B) {
	perItem(b, 2000, func(b *testing.B, be *backend.Backend, n int) workload.Result {
		workload.Fill(b, be, workload.Inbox+"-poison", n, workload.NewMessage)
		in := inspect.New(seam.Open(be))
		return workload.Timed(n, func() {
			all, err := in.Poison(b.Context(), inspect.Selector{}, nil)
			workload.Must(b, err)
			var half inspect.Selector
			for i := 0; i < n; i += 2 {
				half.IDs = append(half.IDs, all.Messages[i].ID)
			}
			chosen, err := in.Poison(b.Context(), half, nil)
			workload.Must(b, err)
			outcome, err := repair.Retry(b.Context(), in, chosen.Messages, repair.Options{})
			workload.Must(b, err)
			workload.Expect(b, "retried messages", outcome.Done, len(half.IDs))
		})
	})
}

func BenchmarkStoredScheduleAndCancel(b *testing.B) {
	once := func(b *testing.B, client *sendonly.Client, id string) error {
		token, err := client.Schedule(b.Context(), workload.NewMessage(0), workload.Inbox, time.Now().Add(time.Hour), bus.WithID(id))
		return errors.Join(err, client.Cancel(b.Context(), token))
	}
	b.Run("many ids", func(b *testing.B) {
		perItem(b, 1000, func(b *testing.B, be *backend.Backend, n int) workload.Result {
			client := sendonly.New(be)
			return workload.Timed(n, func() { workload.Parallel(b, n, func(i int) error { return once(b, client, fmt.Sprint(i)) }) })
		})
	})
	b.Run("one id", func(b *testing.B) {
		perItem(b, 200, func(b *testing.B, be *backend.Backend, n int) workload.Result {
			client := sendonly.New(be)
			return workload.Timed(n, func() {
				for range n {
					workload.Must(b, once(b, client, "reminder"))
				}
			})
		})
	})
}

func BenchmarkStoredDeferAndResume(b *testing.B) {
	perItem(b, 1000, func(b *testing.B, be *backend.Backend, n int) workload.Result {
		workload.Fill(b, be, workload.Inbox, n, workload.NewMessage)
		c, tokens := workload.Container(be, workload.Inbox), make([]bus.Token, n)
		handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, m workload.Message) (err error) {
			tokens[m.Number], err = b.Defer()
			return err
		})
		deferring, client := workload.Work(b, c, n), sendonly.New(be)
		result := workload.Timed(n, func() { workload.Parallel(b, n, func(i int) error { return client.Resume(b.Context(), tokens[i]) }) })
		workload.Expect(b, "resumed messages", workload.Depth(b, be, workload.Inbox), n)
		result.Took += deferring
		return result
	})
}
