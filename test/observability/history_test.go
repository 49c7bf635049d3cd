package observability

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/driver/memory"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/ops/history"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
)

const hostedNote = `{"specversion":"1.0","id":"hosted","source":"test","type":"observability.note"}`

func recent(r *rig.Rig, q history.Query) []history.Record {
	runs, err := history.Recent(r.Context(), r.Storage(), "notes", q)
	r.Must(err)
	return runs
}

// recordOf runs a handler once, and returns the record of that.
func recordOf(r *rig.Rig, msg note, handle func(*bus.Bus), opts ...handlers.Option) *history.Record {
	c := r.Container("notes", opts...)
	handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, _ note) error {
		handle(b)
		return nil
	})
	r.Start(c)
	r.Send(msg, "notes")
	r.Drain("notes", c)
	brief := recent(r, history.Query{})[0]
	run, err := history.Load(r.Context(), r.Storage(), brief.Message.CorrelationID, brief.ID)
	r.Must(err)
	return run
}

func storedHistory(r *rig.Rig) string {
	var all strings.Builder
	for _, shard := range ledger.All(r.Storage(), "~history") {
		r.Must(shard.Pages(r.Context(), "-", "~", func(page []ledger.Record) error {
			for _, row := range page {
				all.WriteString(row.Key + string(row.Payload))
			}
			return nil
		}))
	}
	return all.String()
}

func TestHistoryIsOffByDefault(t *testing.T) {
	inMemory(t, func(r *rig.Rig) {
		c := r.Container("notes")
		got := rig.Collect[note](c)
		r.Start(c)
		r.Send(note{}, "notes")
		got.Await(r, 1)
		r.Stop(c)
		isUsed, err := history.IsUsed(r.Context(), r.Storage())
		r.Must(err)
		rig.Equal(r, "the history", []any{isUsed, storedHistory(r)}, []any{false, ""})
	})
}

func TestARecordHasTheWaitAndTheDuration(t *testing.T) {
	inMemory(t, func(r *rig.Rig) {
		c := r.Container("notes", handlers.WithHistory())
		handlers.RegisterFunc(c, func(context.Context, *bus.Bus, note) error {
			time.Sleep(3 * time.Second)
			return nil
		})
		r.Send(note{}, "notes", bus.After(time.Minute))
		time.Sleep(time.Minute + 7*time.Second)
		r.Start(c)
		r.Drain("notes", c)
		run := recent(r, history.Query{})[0]
		rig.Equal(r, "the times", []time.Duration{run.Waited, run.Duration}, []time.Duration{7 * time.Second, 3 * time.Second})
	})
}

type keeper struct{}

func (keeper) Define(d *saga.Definition[[]string]) {
	saga.StartedBy(d, func(note) string { return "one" }, func(_ context.Context, s *saga.Instance[[]string], m note) error {
		s.Logger().Info("kept", "text", m.Text)
		s.Data = append(s.Data, m.Text)
		return nil
	})
}

func TestBodiesAndLogsCanBeLeftOut(t *testing.T) {
	inMemory(t, func(r *rig.Rig) {
		c := r.Container("notes", handlers.WithHistory(handlers.HistoryWithoutBodies(), handlers.HistoryWithoutLogs()))
		saga.Register(c, "keeper", keeper{})
		r.Start(c)
		r.Send(note{Text: "a secret"}, "notes")
		r.Drain("notes", c)
		run := recent(r, history.Query{})[0]
		rig.Equal(r, "the sizes", []int{run.Message.Body.Size, run.Saga.Data.Size}, []int{len(`{"Text":"a secret"}`), len(`["a secret"]`)})
		rig.Equal(r, "a stored secret", strings.Contains(storedHistory(r), "secret"), false)
	})
}

func TestATimelineIsInTheOrderOfTheWrites(t *testing.T) {
	inMemory(t, func(r *rig.Rig) {
		const steps = 60
		c := r.Container("notes", handlers.WithHistory())
		saga.Register(c, "keeper", keeper{})
		for range steps {
			r.Send(note{}, "notes")
		}
		r.Start(c)
		r.Drain("notes", c)
		runs, err := history.Instance(r.Context(), r.Storage(), "notes", "keeper", "one", steps-10)
		r.Must(err)
		rig.Equal(r, "the runs", len(runs), steps-10)
		for i, run := range runs {
			var data []string
			r.Must(json.Unmarshal(run.Saga.Data.JSON, &data))
			rig.Equal(r, "the steps so far", len(data), i+11)
		}
	})
}

func TestALargeRecordKeepsTheStartOfItsBodyAndTheEndOfItsLog(t *testing.T) {
	inMemory(t, func(r *rig.Rig) {
		const limit, count = 8 << 10, 1200
		run := recordOf(r, note{Text: strings.Repeat("é\x01", 10_000)}, func(b *bus.Bus) {
			for i := range count {
				b.Logger().Info(fmt.Sprint("line ", i))
				r.Must(b.Send(note{}, "elsewhere"))
			}
		}, handlers.WithHistory(handlers.HistoryMaxRecordSize(limit)))
		encoded, err := json.Marshal(run)
		if r.Must(err); len(encoded) > limit || len(encoded) < limit/2 {
			r.Errorf("the record is %d bytes, with a limit of %d", len(encoded), limit)
		}
		r.Contains(run.Message.Body.Text, `{"Text":"é\u0001`, "…")
		rig.Equal(r, "the last line", run.Logs[len(run.Logs)-1].Text, "line 1199")
		rig.Equal(r, "the counts", []int{len(run.Logs) + run.MoreLogs, len(run.Sends) + run.MoreSends, run.Message.Body.Size}, []int{count, count, 80_011})
	})
}

type masked string

func (masked) LogValue() slog.Value { return slog.StringValue("***") }

func TestLogLinesAreKeptWithTheirGroupsEvenIfTheServiceIsQuiet(t *testing.T) {
	inMemory(t, func(r *rig.Rig) {
		run := recordOf(r, note{}, func(b *bus.Bus) {
			b.Logger().Debug("too fine")
			b.Logger().With("shop", 1).WithGroup("card").Info("charged", "number", masked("4111"), slog.Group("bank", "error", errors.New("none")))
		}, handlers.WithHistory(), handlers.WithLogger(slog.New(slog.DiscardHandler)))
		rig.Equal(r, "the lines", len(run.Logs), 1)
		rig.Equal(r, "the attributes", run.Logs[0].Attrs, []history.Attr{{Key: "shop", Value: "1"}, {Key: "card.number", Value: "***"}, {Key: "card.bank.error", Value: "none"}})
	})
}

func TestAForeignMessageWithAVeryLongIDIsFound(t *testing.T) {
	inMemory(t, func(r *rig.Rig) {
		c := r.Container("notes", handlers.WithHistory())
		rig.Collect[note](c)
		defer r.Stop(c)
		id := strings.Repeat("ü", 700)
		r.Must(c.Handle(r.Context(), []byte(strings.Replace(hostedNote, "hosted", id, 1))))
		for _, asked := range []string{id, recent(r, history.Query{})[0].Message.CorrelationID} {
			runs, err := history.Conversation(r.Context(), r.Storage(), asked, 0)
			r.Must(err)
			rig.Equal(r, "the runs", len(runs), 1)
		}
	})
}

func TestRecentRunsComeNewestFirstInPages(t *testing.T) {
	inMemory(t, func(r *rig.Rig) {
		start := time.Now()
		for i := range 40 {
			run := history.Record{Service: "notes", Attempt: i, Start: start.Add(time.Duration(i) * time.Second), Message: history.Message{CorrelationID: fmt.Sprint(i)}}
			r.Must(history.Put(r.Context(), r.Storage(), run))
		}
		var pages [][]int
		q := history.Query{Since: start.Add(33 * time.Second), Limit: 3}
		for runs := recent(r, q); len(runs) > 0; runs = recent(r, q) {
			var page []int
			for _, run := range runs {
				page, q.Before = append(page, run.Attempt), run.ID
			}
			pages = append(pages, page)
		}
		rig.Equal(r, "the pages", pages, [][]int{{39, 38, 37}, {36, 35, 34}, {33}})
	})
}

// badStore opens a back end whose writes take a minute and then fail, or fail at
// once, until it is mended.
func badStore(r *rig.Rig, isSlow bool) (b *backend.Backend, mend func()) {
	var isMended atomic.Bool
	b = r.Intercepted(func(c rig.Call, do func() error) error {
		if c.Name != "write" || isMended.Load() {
			return do()
		}
		if isSlow {
			time.Sleep(time.Minute)
		}
		return rig.ErrInjected
	})
	return b, func() { isMended.Store(true) }
}

func TestABadStoreNeitherFailsNorHoldsUpMessages(t *testing.T) {
	for name, isSlow := range map[string]bool{"failing": false, "slow": true} {
		t.Run(name, func(t *testing.T) {
			inMemory(t, func(r *rig.Rig) {
				const count = 100
				b, mend := badStore(r, isSlow)
				c := r.Container("notes", handlers.WithBackend(b), handlers.WithHistory())
				rig.Collect[note](c)
				r.Start(c)
				for range count {
					r.Send(note{}, "notes")
				}
				began := time.Now()
				r.Eventually("an empty queue", func() bool { return r.Depth("notes") == 0 })
				if took := time.Since(began); took > time.Second {
					r.Errorf("the messages took %s of virtual time", took)
				}
				rig.Equal(r, "the counts", c.Stats(), handlers.Stats{Handled: count})

				time.Sleep(3 * time.Minute)
				if warnings := strings.Count(r.Log.String(), "history records were dropped"); warnings < 1 || warnings > 3 {
					r.Errorf("there are %d warnings for three minutes", warnings)
				}
				mend()
				r.Send(note{}, "notes")
				r.Eventually("a record", func() bool { return len(recent(r, history.Query{})) == 1 })
			})
		})
	}
}

func TestAHostWaitsOnlyOnceForAFailingStore(t *testing.T) {
	inMemory(t, func(r *rig.Rig) {
		b, _ := badStore(r, false)
		c := r.Container("notes", handlers.WithBackend(b), handlers.WithHistory())
		rig.Collect[note](c)
		began := time.Now()
		for range 10 {
			r.Must(c.Handle(r.Context(), []byte(hostedNote)))
		}
		const presence = 2 * time.Second // the process also tries once to announce itself, and once to withdraw
		rig.Equal(r, "the wait for ten messages", time.Since(began), presence+2*time.Second)
		r.Stop(c)
		rig.Equal(r, "the wait with the stop", time.Since(began), 2*presence+7*time.Second)
		r.Contains(r.Log.String(), "history records were dropped")
	})
}

func TestTheOldestRecordsGoWhenTheHistoryIsOverItsSize(t *testing.T) {
	inMemory(t, func(r *rig.Rig) {
		const limit, count = 128 << 10, 250
		c := r.Container("notes", handlers.WithHistory(handlers.HistoryMaxSize(limit)))
		rig.Collect[note](c)
		r.Start(c)
		for i := range count {
			r.Send(note{Text: strings.Repeat("x", 1000)}, "notes", bus.WithID(fmt.Sprint(i)))
			time.Sleep(100 * time.Millisecond)
		}
		rig.Equal(r, "over the size before a sweep", len(storedHistory(r)) > 3*limit, true)
		time.Sleep(7 * time.Minute)
		if size := len(storedHistory(r)); size > limit*11/10 || size < limit*8/10 {
			r.Errorf("the history is %d bytes, with a limit of %d", size, limit)
		}
		runs := recent(r, history.Query{})
		for i, run := range runs {
			rig.Equal(r, "a record that stayed", run.Message.ID, fmt.Sprint(count-1-i))
		}
	})
}

func TestASweepCostsTheSameHoweverManyRecordsStay(t *testing.T) {
	inMemory(t, func(r *rig.Rig) {
		var calls atomic.Int64
		b := seam.Open(r.Intercepted(func(_ rig.Call, do func() error) error {
			calls.Add(1)
			return do()
		}))
		sweep := func() int64 {
			r.Must(history.Sweep(r.Context(), b))
			return calls.Swap(0)
		}
		rig.Equal(r, "the calls with no history", sweep(), 1)
		runs := make([]history.Record, 2000)
		for i := range runs {
			runs[i] = history.Record{Service: "notes", Message: history.Message{CorrelationID: fmt.Sprint(i)}}
		}
		r.Must(history.Put(r.Context(), r.Storage(), runs...))
		time.Sleep(7*24*time.Hour - time.Second)
		rig.Equal(r, "the calls with nothing due", sweep(), 33)
		rig.Equal(r, "the records before their end", len(recent(r, history.Query{Limit: 9000})), len(runs))
		time.Sleep(2 * time.Second)
		sweep()
		rig.Equal(r, "the rows after it", r.Rows("~history"), []string{"y:z"})
	})
}

func TestStartNamesAMistakeInTheHistorysSettings(t *testing.T) {
	inMemory(t, func(r *rig.Rig) {
		for cure, opts := range map[string][]handlers.Option{
			"HistoryRetention got 0s: pass at least 1s":   {handlers.WithHistory(handlers.HistoryRetention(0))},
			"HistoryMaxSize got 100: pass at least":       {handlers.WithHistory(handlers.HistoryMaxSize(100))},
			"HistoryMaxRecordSize got 1048576: pass 4096": {handlers.WithHistory(handlers.HistoryMaxRecordSize(1 << 20))},
			"set SAGABUS_STORE_URL":                       {handlers.WithHistory(), handlers.WithBackend(backend.New(memory.NewTransport(), nil, nil))},
		} {
			c := r.Container("notes", opts...)
			rig.Collect[note](c)
			r.Contains(fmt.Sprint(c.Start(r.Context())), cure)
		}
	})
}
