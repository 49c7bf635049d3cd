package acceptance

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/sendonly"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/transport"
)

type foreignDeposit struct {
	Account string
	Cents   int64
	Notes   []string       `json:",omitempty"`
	Coins   map[string]int `json:",omitempty"`
}

func (foreignDeposit) AFBusType() string { return "Bank.Contracts.Deposit, Bank.Contracts" }

type foreignBalance struct{ Cents int64 }

func (foreignBalance) AFBusType() string { return "Bank.Contracts.Balance, Bank.Contracts" }

type foreignBlobCreated struct{ URL string }

func (foreignBlobCreated) MessageName() string { return "Microsoft.Storage.BlobCreated" }

// foreignAccount adds up deposits, and reports each balance in its own way.
type foreignAccount struct {
	report func(s *saga.Instance[foreignBalance]) error
}

func (a foreignAccount) Define(d *saga.Definition[foreignBalance]) {
	saga.StartedBy(d, func(m foreignDeposit) string { return m.Account }, func(_ context.Context, s *saga.Instance[foreignBalance], m foreignDeposit) error {
		s.Data.Cents += m.Cents
		return a.report(s)
	})
}

const foreignTransaction = "5a0c2f1e-7b3d-4e68-9a41-c2d8e6f0b7a3"

// foreignAFBus writes an envelope as Json.NET does, with extra members in its context.
func foreignAFBus(body, extra string) []byte {
	quoted, _ := json.Marshal(body)
	return fmt.Appendf(nil, `{"$type":"AFBus.AFBusMessageEnvelope, AFBusCore","Context":{"MessageID":%q,"TransactionID":%q,
		"BodyType":"Bank.Contracts.Deposit, Bank.Contracts, Version=2.3.0.0, Culture=neutral, PublicKeyToken=null",
		"SenderServiceName":"Teller","ActualServiceName":null%s},"Body":%s}`, uuid.NewString(), foreignTransaction, extra, quoted)
}

type foreignEnvelope struct {
	Context struct {
		MessageID, TransactionID                                     uuid.UUID
		BodyType, Destination, SenderServiceName, MessageDelayedTime string
		MessageFinalWakeUpTimeStamp                                  time.Time
		BodyInFile                                                   bool
	}
	Body string
}

func foreignTake(r *rig.Rig, queue string) (e foreignEnvelope) {
	r.Must(json.Unmarshal(r.Take(queue, 1)[0], &e))
	return e
}

func foreignVerbatim(r *rig.Rig, queue, text string) {
	r.Must(r.Storage().Transport.Send(r.Context(), []transport.Message{{Queue: r.Storage().Queue(queue), Body: []byte(text), Verbatim: true}}))
}

var _ = scenarios(
	rig.Scenario{Name: "plain text and bytes reach their handlers, and keep their id through a retry", Run: func(r *rig.Rig) {
		lines, files := r.Container("lines"), r.Container("files")
		handlers.AcceptPlain[string](lines)
		handlers.AcceptPlain[[]byte](files)
		var tries rig.List[rig.Got[string]]
		handlers.RegisterFunc(lines, func(_ context.Context, b *bus.Bus, line string) error {
			if tries.Add(rig.Got[string]{Msg: line, Metadata: b.Message()}) == 1 {
				return errors.New("not yet")
			}
			return nil
		})
		got := rig.Collect[[]byte](files)
		r.Start(lines, files)
		foreignVerbatim(r, "lines", "test") // which is also base64
		r.Enqueue("files", []byte{0, 255, '{'})

		rig.Equal(r, "bytes", got.Await(r, 1)[0].Msg, []byte{0, 255, '{'})
		both := tries.Await(r, 2)
		rig.Equal(r, "texts", []string{both[0].Msg, both[1].Msg}, []string{"test", "test"})
		rig.Equal(r, "the retry's id", both[1].ID, both[0].ID)
		if first := both[0]; both[1].DequeueCount <= first.DequeueCount || r.Kind == "azure" && (first.DequeueCount != 1 || first.InsertedAt.IsZero() || !first.NextVisibleAt.After(first.InsertedAt)) {
			r.Errorf("the queue's metadata is wrong: %+v", both)
		}
	}},
	rig.Scenario{Name: "verbatim text that looks like base64 stays as it is", Run: func(r *rig.Rig) {
		c := r.Container("codes")
		handlers.AcceptVerbatim[string](c)
		got := rig.Collect[string](c)
		r.Start(c)
		r.Send("aGVsbG8=", "codes", bus.Verbatim())
		rig.Equal(r, "text", got.Await(r, 1)[0].Msg, "aGVsbG8=")
	}},
	rig.Scenario{Name: "equal plain messages each count once in a saga, even if one comes again", Run: func(r *rig.Rig) {
		var acks rig.List[bool]
		c := r.Container("accounts", handlers.WithLease(2*time.Second), handlers.WithBackend(r.Intercepted(func(c rig.Call, do func() error) error {
			if c.Name == "ack" && acks.Add(true) == 1 && r.Kind != "rabbitmq" && r.Kind != "servicebus" { // their leases outlast a lost ack
				return transport.ErrLeaseLost
			}
			return do()
		})))
		handlers.AcceptPlain[foreignDeposit](c)
		saga.Register(c, "account", foreignAccount{func(s *saga.Instance[foreignBalance]) error {
			return s.Send(fmt.Sprintf(" %d ", s.Data.Cents), "statements", bus.Plain())
		}})
		for range 2 {
			r.Enqueue("accounts", []byte("\ufeff"+`{"account": "a", "cents": 5}`))
		}
		r.Start(c)
		r.Eventually("both deposits", func() bool { return len(acks.All()) >= 2 })
		r.Drain("accounts", c)

		stored, err := saga.NewReader[foreignBalance](r.Backend(), "accounts", "account").Get(r.Context(), "a")
		r.Must(err)
		rig.Equal(r, "balance", stored.Data.Cents, 10)
		var statements []string
		for _, raw := range r.Take("statements", max(2, r.Depth("statements"))) {
			statements = append(statements, string(raw))
		}
		slices.Sort(statements)
		rig.Equal(r, "statements", slices.Compact(statements), []string{" 10 ", " 5 "})
	}},
	rig.Scenario{Name: "a plain message that is no JSON is poisoned with its bytes and the reason", Run: func(r *rig.Rig) {
		c := r.Container("accounts")
		handlers.AcceptPlain[foreignDeposit](c)
		rig.Collect[foreignDeposit](c)
		r.Start(c)
		r.Enqueue("accounts", []byte("five cents"))
		e := r.Poison("accounts", 1)[0]
		rig.Equal(r, "bytes", string(e.Data), "five cents")
		r.Contains(e.Failure.Error, "not JSON")
	}},
	rig.Scenario{Name: "a plain send is the bare body, and refuses what it cannot carry", Run: func(r *rig.Rig) {
		r.Send(foreignBalance{Cents: 7}, "legacy", bus.Plain())
		rig.Equal(r, "body", string(r.Take("legacy", 1)[0]), `{"Cents":7}`)
		client := r.Client()
		for want, err := range map[string]error{
			"over the limit":      client.Send(r.Context(), make([]byte, 48<<10+1), "legacy", bus.Plain()),
			"7 days":              client.Send(r.Context(), "x", "legacy", bus.Plain(), bus.After(8*24*time.Hour)),
			"WithHeader":          client.Send(r.Context(), "x", "legacy", bus.Plain(), bus.WithHeader("a", "b")),
			"WithID":              client.Send(r.Context(), "x", "legacy", bus.Plain(), bus.WithID("a")),
			"UTF-8":               client.Send(r.Context(), []byte{255}, "legacy", bus.Verbatim()),
			"cannot be published": client.Publish(r.Context(), "x", "legacy", bus.Plain()),
		} {
			r.Contains(fmt.Sprint(err), want)
		}
		rig.Equal(r, "depth", r.Depth("legacy"), 0)
	}},
	rig.Scenario{Name: "Event Grid's events reach a typed handler in either schema", Run: func(r *rig.Rig) {
		c := r.Container("uploads")
		got := rig.Collect[foreignBlobCreated](c)
		r.Start(c)
		const common = `"id":"e1","subject":"/blobs/cat.png","data":{"api":"PutBlob","url":"photos/cat.png"}`
		r.Enqueue("uploads", []byte(`{"specversion":"1.0","source":"/accounts/pets","type":"Microsoft.Storage.BlobCreated","time":"2026-03-01T08:00:00.1234567Z","dataschema":"#",`+common+`}`))
		r.Enqueue("uploads", []byte(`{"topic":"/accounts/pets","eventType":"Microsoft.Storage.BlobCreated","eventTime":"2026-03-01T08:00:00.1234567Z","dataVersion":"",`+common+`}`))
		for _, e := range got.Await(r, 2) {
			rig.Equal(r, "event", []string{e.Msg.URL, e.ID, e.Source, e.Subject}, []string{"photos/cat.png", "e1", "/accounts/pets", "/blobs/cat.png"})
		}
	}},
	rig.Scenario{Name: "an AFBus message reaches its Go type, and a saga answers in that format", Run: func(r *rig.Rig) {
		c := r.Container("accounts")
		got := rig.Collect[foreignDeposit](c)
		saga.Register(c, "account", foreignAccount{func(s *saga.Instance[foreignBalance]) error { return s.ReplyToOriginator(s.Data) }})
		r.Start(c)
		r.Enqueue("accounts", foreignAFBus(`{"$type":"Bank.Contracts.Deposit, Bank.Contracts","Account":"a","Cents":9007199254740993,
			"Notes":{"$type":"System.String[], mscorlib","$values":["tip"]},"Coins":{"$type":"Dictionary","dime":2}}`, ""))

		rig.Equal(r, "message", got.Await(r, 1)[0].Msg, foreignDeposit{"a", 9007199254740993, []string{"tip"}, map[string]int{"dime": 2}})
		reply := foreignTake(r, "teller")
		rig.Equal(r, "reply", []string{reply.Body, reply.Context.BodyType, reply.Context.TransactionID.String(), reply.Context.SenderServiceName, reply.Context.Destination},
			[]string{`{"$type":"Bank.Contracts.Balance, Bank.Contracts","Cents":9007199254740993}`, foreignBalance{}.AFBusType(), foreignTransaction, "accounts", "teller"})
	}},
	rig.Scenario{Name: "a large AFBus body waits for its time, outlives a retry and a copy, and then goes", Run: func(r *rig.Rig) {
		wait := 2 * time.Second
		if r.Kind == "memory" {
			wait = 8 * 24 * time.Hour // longer than one hop
		}
		note, due := strings.Repeat("n", 100_000), time.Now().Add(wait)
		r.Must(r.Backend().PutBlob(r.Context(), "bigmessages/1f.afbus", strings.NewReader(`{"$type":"T","Notes":["`+note+`"]}`)))
		c := r.Container("accounts", handlers.WithMaxPollInterval(wait/8))
		var runs rig.List[bool]
		handlers.RegisterFunc(c, func(_ context.Context, _ *bus.Bus, m foreignDeposit) error {
			if runs.Add(m.Notes[0] == note && !time.Now().Before(due)) == 1 {
				return errors.New("not yet")
			}
			return nil
		})
		r.Start(c)
		raw := foreignAFBus("1f.afbus", `,"BodyInFile":true,"MessageFinalWakeUpTimeStamp":"`+due.UTC().Format("2006-01-02T15:04:05.999999999")+`"`)
		r.Enqueue("accounts", raw)
		if r.Kind == "memory" {
			time.Sleep(2 * wait)
		}
		r.Eventually("the message", func() bool { return c.Stats().Handled == 1 })
		r.Enqueue("accounts", raw)
		if r.Kind != "memory" { // where the retention has passed
			r.Eventually("the copy", func() bool { return c.Stats().Duplicates == 1 })
		}
		rig.Equal(r, "runs that were whole and on time", runs.All(), []bool{true, true})
		_, err := r.Backend().OpenBlob(r.Context(), "bigmessages/1f.afbus")
		live, _ := r.Blobs()
		if !errors.Is(err, claimcheck.ErrNotFound) || len(live) > 0 {
			r.Errorf("the body is still there: %v, %v", err, live)
		}
	}},
	rig.Scenario{Name: "an AFBus message with a missing or a stray blob is poisoned", Run: func(r *rig.Rig) {
		c := r.Container("accounts")
		rig.Collect[foreignDeposit](c)
		r.Start(c)
		for name, want := range map[string]string{"gone.afbus": "gone.afbus is missing", "../photos/cat.png": "not a blob name"} {
			r.Enqueue("accounts", foreignAFBus(name, `,"BodyInFile":true`))
			r.Contains(r.Poison("accounts", 1)[0].Failure.Error, want)
		}
	}},
	rig.Scenario{Name: "a service declared as AFBus gets its format, with large bodies and delays", Run: func(r *rig.Rig) {
		resolver := func(name string) (string, bool) { return "Teller", name == "front" }
		c := r.Container("accounts", handlers.WithNameResolver(resolver), handlers.WithAFBus("%front%"))
		handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, m foreignDeposit) error { return b.Send(m, "%front%") })
		r.Must(c.Invoke(r.Context(), foreignDeposit{Notes: []string{strings.Repeat("n", 40_000)}}, bus.WithID("no guid")))
		r.Stop(c)
		large := foreignTake(r, "teller")
		blob, err := r.Backend().OpenBlob(r.Context(), "bigmessages/"+large.Body)
		r.Must(err)
		defer blob.Close()
		body, err := io.ReadAll(blob)
		if err != nil || !large.Context.BodyInFile || !json.Valid(body) || len(body) < 40_000 {
			r.Errorf("the body is not in its blob: %v, %+v", err, large)
		}

		client, due := r.Client(sendonly.WithNameResolver(resolver), sendonly.WithAFBus("%front%")), time.Now().Add(time.Second).Truncate(time.Millisecond)
		r.Contains(fmt.Sprint(client.Send(r.Context(), foreignBlobCreated{}, "teller")), "AFBusType")
		if r.Kind == "memory" {
			due = due.Add(30 * 24 * time.Hour)
		}
		r.Must(client.Send(r.Context(), foreignBalance{}, "teller", bus.At(due)))
		if r.Kind == "memory" {
			time.Sleep(7 * 24 * time.Hour)
			hop := foreignTake(r, "teller").Context
			rig.Equal(r, "delay", []string{hop.MessageDelayedTime, hop.MessageFinalWakeUpTimeStamp.String()}, []string{"7.00:00:00", due.UTC().String()})
		} else if foreignTake(r, "teller"); time.Now().Before(due) {
			r.Error("the message came early")
		}
	}},
)
