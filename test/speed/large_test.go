package speed

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/send/topics"
	"github.com/sagabus/sagabus/sendonly"
	"github.com/sagabus/sagabus/test/internal/workload"
)

// messageOfSize returns a message whose body has exactly that many bytes.
func messageOfSize(bytes int) workload.Message {
	return workload.Message{Text: strings.Repeat("x", bytes-len(`{"Number":0,"Text":""}`))}
}

// One process sends and handles the body, and its peak includes the sender's own value.
func BenchmarkOneLargeBody(b *testing.B) {
	for _, mebibytes := range []int{10, 100} {
		b.Run(fmt.Sprint(mebibytes, "MiB"), func(b *testing.B) {
			each(b, []target{onSQLite, onRedis, onAzurite}, func(b *testing.B, _ target, be *backend.Backend) {
				sent, tally := messageOfSize(scaled(mebibytes<<20)), workload.NewTally(1)
				c := workload.Container(be, workload.Inbox)
				handlers.RegisterFunc(c, func(_ context.Context, _ *bus.Bus, m workload.Message) error {
					if m == sent {
						tally.Add(m)
					}
					return nil
				})
				reportPeaks(b, func() {
					workload.Must(b, sendonly.New(be).Send(b.Context(), sent, workload.Inbox))
					workload.Work(b, c, 1)
				})
				tally.Check(b)
			})
		})
	}
}

func BenchmarkRefusingALargeBody(b *testing.B) {
	each(b, []target{onSQLite}, func(b *testing.B, _ target, be *backend.Backend) {
		sent := messageOfSize(100<<20 + 1)
		reportPeaks(b, func() {
			if err := sendonly.New(be).Send(b.Context(), sent, workload.Inbox); !errors.Is(err, bus.ErrTooLarge) {
				b.Fatalf("got %v", err)
			}
		})
	})
}

// No rule matches, so what is timed is reading the subscriptions and trying their rules.
func BenchmarkPublishingPastFilters(b *testing.B) {
	for _, subscribers := range []int{100, 1000} {
		b.Run(strconv.Itoa(subscribers), func(b *testing.B) {
			each(b, []target{onSQLite}, func(b *testing.B, _ target, be *backend.Backend) {
				workload.Parallel(b, subscribers, func(i int) error {
					rule := topics.Rule{Filter: fmt.Sprintf("Region IN ('north-%d', 'south') AND (Total > 100 OR Customer LIKE 'vip-%%')", i)}
					return topics.Subscribe(b.Context(), seam.Open(be), topics.Subscription{
						Topic: "sales", Service: fmt.Sprint("reader-", i), Types: []string{topics.AnyType}, Rules: []topics.Rule{rule},
					})
				})
				events, client := scaled(200_000/subscribers), sendonly.New(be)
				b.ReportMetric(workload.Timed(events*subscribers, func() {
					for i := range events {
						workload.Must(b, client.Publish(b.Context(), workload.NewMessage(i), "sales", bus.WithHeader("Region", "west")))
					}
				}).Rate(), "rules/s")
			})
		})
	}
}
