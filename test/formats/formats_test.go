package formats

import (
	"bytes"
	"compress/gzip"
	"errors"
	"flag"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/ops/history"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/workqueue"
)

var record = flag.String("record", "", "the new folder of testdata to record fixtures in")

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// oddKey is escaped and hashed in a row's key.
var oddKey, largeNote = "bestellung/ä " + strings.Repeat("9", 100), strings.Repeat("n", 300_000)

func TestStoredWorkIsFinished(t *testing.T) {
	for kind, medium := range media {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			if *record != "" {
				t.Run("record", func(t *testing.T) {
					r := open(t, kind)
					leaveInMidFlight(r)
					save(r, filepath.Join("testdata", *record, kind+".gz"), medium.capture(r))
				})
			}
			fixtures, err := filepath.Glob(filepath.Join("testdata", "*", kind+".gz"))
			if len(fixtures) == 0 {
				t.Fatal("no fixture was found", err)
			}
			for _, path := range fixtures {
				t.Run(filepath.Base(filepath.Dir(path)), func(t *testing.T) {
					r := open(t, kind)
					medium.restore(r, load(r, path))
					finishOrders(r)
					finishAudit(r)
					finishJobs(r)
				})
			}
		})
	}
}

func open(t *testing.T, kind string) *rig.Rig {
	r := rig.On(t, kind)
	if r.Prefix = "kept"; kind == "postgres" {
		inDefaultSchema(r)
	}
	return r
}

func save(r *rig.Rig, path string, content []byte) {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := w.Write(content)
	r.Must(errors.Join(err, w.Close(), os.MkdirAll(filepath.Dir(path), 0o750)))
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	r.Must(err)
	_, err = packed.WriteTo(file)
	r.Must(errors.Join(err, file.Close()))
}

func load(r *rig.Rig, path string) []byte {
	packed, err := os.ReadFile(path)
	r.Must(err)
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	r.Must(err)
	content, err := io.ReadAll(reader)
	r.Must(err)
	return content
}

// awaitOrder waits until an order has a status and has taken exactly these steps.
func awaitOrder(r *rig.Rig, key string, status saga.Status, steps ...string) (found saga.Snapshot[order]) {
	r.Helper()
	r.Eventually("the order "+key+" after "+strings.Join(steps, ", "), func() bool {
		found, _ = saga.NewReader[order](r.Backend(), "orders", "order").Get(r.Context(), key)
		return found.Status == status && slices.Equal(found.Data.Steps, steps)
	})
	return found
}

func leaveInMidFlight(r *rig.Rig) {
	// Its rows are past their retention whenever they are opened.
	r.Options = []backend.Option{backend.WithRetention(time.Second)}
	brief := handlers.NewContainer("orders", handlers.WithBackend(r.Open()))
	r.Options = nil
	saga.Register(brief, "order", orderSaga{})
	r.Must(brief.Invoke(r.Context(), Place{Key: "expired"}))
	// A joint write would leave no sends in the marks, for the duplicates below to repeat.
	apart := r.With(r.Open())
	apart.Storage().Transport = struct{ transport.Transport }{apart.Storage().Transport}
	shop, till := orders(apart), payments(r, &rig.List[string]{})
	r.Start(till)
	r.Must(brief.Handle(r.Context(), r.Take("orders", 1)[0]))
	r.Stop(brief)

	r.Start(shop)
	r.Send(Place{Key: "done"}, "orders", bus.WithID("done"))
	awaitOrder(r, "done", saga.Completed, "placed", "paid")
	r.Drain("payments", till)
	r.Send(Place{Key: "unsent"}, "orders", bus.WithID("unsent"))
	r.Send(Place{Key: "aborting"}, "orders")
	r.Take("payments", 2)
	r.Send(Withdraw{"aborting"}, "orders")
	r.Send(Place{Key: oddKey}, "orders", bus.WithHeader("Tenant", "north"))
	r.Send(Place{Key: "large", Note: largeNote}, "orders")
	r.Eventually("three messages for payments", func() bool { return r.Depth("payments") == 3 })
	r.Drain("orders", shop)
	r.Must(shop.Invoke(r.Context(), Place{Key: "timed", IsTimed: true}))
	r.Stop(shop)
	// These come again, as after a crash before their acknowledgement.
	r.Send(Place{Key: "done"}, "orders", bus.WithID("done"))
	r.Send(Place{Key: "unsent"}, "orders", bus.WithID("unsent"))

	books := audit(r, true, &rig.List[string]{})
	books.Subscribe("sales", handlers.Where("Region = 'north'"))
	r.Start(books)
	for _, text := range []string{"handled", "poisoned", "deferred"} {
		r.Send(Entry{text}, "audit", bus.WithID(text))
	}
	r.Drain("audit", books)
	r.Send(Entry{"retrying"}, "audit")
	r.Must(books.Handle(r.Context(), r.Take("audit", 1)[0]))
	r.Stop(books)
	r.Send(Entry{"handled"}, "audit", bus.WithID("handled"))
	for _, text := range []string{"session 1", "session 2", "session 3"} {
		r.Send(Entry{text}, "audit", bus.InSession("account"))
	}
	token, err := r.Client().Schedule(r.Context(), Entry{"cancelled"}, "audit", time.Now().Add(soon))
	r.Must(errors.Join(err, r.Client().Cancel(r.Context(), token)))

	jobs := squares(r, true)
	stop := work(r, jobs)
	_, err = jobs.Wait(r.Context(), addJob(r, jobs, "completed", 2))
	r.Must(err)
	_, err = jobs.Wait(r.Context(), addJob(r, jobs, "poisoned", -3))
	rig.Equal(r, "the job is poisoned", errors.Is(err, workqueue.ErrPoisoned), true)
	stop()
	addJob(r, jobs, "pending", 4)
}

func finishOrders(r *rig.Rig) {
	reader := saga.NewReader[order](r.Backend(), "orders", "order")
	running, err := reader.List(r.Context(), saga.Query{Status: saga.Running})
	r.Must(err)
	rig.Equal(r, "running orders", len(running.Instances), 4)
	rig.Equal(r, "the pending timeout", awaitOrder(r, "timed", saga.Running, "placed").Timeouts[0].Name, "first")
	awaitOrder(r, "aborting", saga.Compensating, "placed", "withdrawn")
	done := awaitOrder(r, "done", saga.Completed, "placed", "paid")
	awaitOrder(r, "expired", saga.Completed, "placed", "paid")
	runs, err := history.Conversation(r.Context(), r.Storage(), done.CorrelationID, 10)
	r.Must(err)
	rig.Equal(r, "recorded runs", len(runs), 2)

	var seen rig.List[string]
	shop, till := orders(r), payments(r, &seen)
	r.Start(shop, till)
	for _, key := range []string{"unsent", oddKey} {
		awaitOrder(r, key, saga.Completed, "placed", "paid")
	}
	rig.Equal(r, "the large state is whole", awaitOrder(r, "large", saga.Completed, "placed", "paid").Data.Note == largeNote, true)
	rig.Equal(r, "the reason", awaitOrder(r, "aborting", saga.Aborted, "placed", "withdrawn").Reason, "withdrawn")
	awaitOrder(r, "timed", saga.Running, "placed", "late")
	r.Send(Scanned{"parcel 1"}, "orders")
	awaitOrder(r, "timed", saga.Running, "placed", "late", "scanned")
	r.Send(Recalled{"teapot"}, "orders")
	awaitOrder(r, "timed", saga.Running, "placed", "late", "scanned", "recalled")
	r.Eventually("both queues to be empty", func() bool { return r.Depth("orders")+r.Depth("payments") == 0 })
	r.Stop(shop)
	r.Stop(till)
	rig.Equal(r, "the start of the order that came again", awaitOrder(r, "done", saga.Completed, "placed", "paid").StartedAt, done.StartedAt)
	rig.Equal(r, "payments", slices.Sorted(slices.Values(seen.All())), []string{
		"pay " + oddKey + `, 0 bytes, tenant "north"`,
		`pay done, 0 bytes, tenant ""`, // a duplicate sends again, under the same id
		`pay large, 300000 bytes, tenant ""`,
		`pay unsent, 0 bytes, tenant ""`,
		"refund aborting",
	})
	rig.Equal(r, "poison", r.Depth("orders-poison")+r.Depth("payments-poison"), 0)

	keeper := handlers.NewContainer("orders", handlers.WithBackend(r.Open(backend.WithRetention(time.Second))))
	saga.Register(keeper, "order", orderSaga{})
	r.Start(keeper)
	r.Eventually("the expired order to go", func() bool {
		_, err := reader.Get(r.Context(), "expired")
		return errors.Is(err, saga.ErrNotFound)
	})
	r.Stop(keeper)
}

func finishAudit(r *rig.Rig) {
	for _, region := range []string{"north", "south"} {
		r.Publish(Entry{"sale " + region}, "sales", bus.WithHeader("Region", region))
	}
	poison := r.Poison("audit", 1)[0]
	rig.Equal(r, "the failure", []string{poison.Failure.Handler, poison.Failure.Error}, []string{"second", "the books are closed"})
	r.Retry(poison)

	var seen rig.List[string]
	books, clock := audit(r, false, &seen), alarm(r)
	r.Start(books, clock)
	r.Drain("alarm", clock)
	r.Drain("audit", books)
	var session, others []string
	for _, line := range seen.All() {
		if !strings.Contains(line, "session") {
			others = append(others, line)
		} else if strings.HasPrefix(line, "first") {
			session = append(session, line)
		}
	}
	rig.Equal(r, "the session", session, []string{"first session 1", "first session 2", "first session 3"})
	rig.Equal(r, "the other runs", slices.Sorted(slices.Values(others)), []string{
		"first sale north",
		"second deferred, attempt 1",
		"second poisoned, attempt 1",
		"second retrying, attempt 2",
		"second sale north, attempt 1",
	})
}

func finishJobs(r *rig.Rig) {
	jobs := squares(r, false)
	counts, err := jobs.Counts(r.Context())
	r.Must(err)
	rig.Equal(r, "jobs", counts, workqueue.Counts{Pending: 1, Completed: 1, Poisoned: 1})
	r.Must(jobs.Retry(r.Context(), addJob(r, jobs, "poisoned", 0)))
	defer work(r, jobs)()
	for key, want := range map[string]int{"completed": 4, "poisoned": 9, "pending": 16} {
		got, err := jobs.Wait(r.Context(), addJob(r, jobs, key, 0))
		r.Must(err)
		rig.Equal(r, "the result of "+key, got, want)
	}
}
