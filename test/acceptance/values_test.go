package acceptance

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/sendonly"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/workqueue"
)

type (
	valueLossy struct {
		Cause   error
		Extra   map[string]any
		settled bool
	}
	valueAmount struct{ cents int }
	valuePriced struct{ Price valueAmount }
	valueText   string
)

// valueRawBodies are what a JSON writer would change, and one that goes to a blob.
var valueRawBodies = []string{
	"\n\t987654321", "{ \"a\" :\n[1, 2] }", "\"\xff<\u2028\\u0041\"", "null", "", " [" + strings.Repeat("1, ", 100_000) + "1]",
}

func valueRaw(i int) bus.Raw {
	return bus.Raw{Type: fmt.Sprint("raw.", i), Body: []byte(valueRawBodies[i])}
}

func valueIsIntact(r *rig.Rig, messageType string, body []byte) {
	r.Helper()
	if want := valueRaw(int(messageType[len(messageType)-1] - '0')); messageType != want.Type || string(body) != string(want.Body) {
		r.Errorf("%s %.40q arrived as %s %.40q", want.Type, want.Body, messageType, body)
	}
}

// valueSaga starts a container whose saga "order" runs one step for every sagaStart.
func valueSaga[D any](c *handlers.HandlersContainer, step saga.Step[D, sagaStart], opts ...saga.Option) *handlers.HandlersContainer {
	saga.Register(c, "order", sagaDefine[D](func(d *saga.Definition[D]) {
		saga.StartedBy(d, func(m sagaStart) string { return m.Key }, step)
		saga.OnTimeout(d, func(context.Context, *saga.Instance[D], valueLossy) error { return nil })
	}), opts...)
	return c
}

var _ = scenarios(
	rig.Scenario{Name: "a value that would not come back is refused where it is written and spends no retries", Run: func(r *rig.Rig) {
		lossy := valueLossy{settled: true}
		writes := map[string]func(*saga.Instance[valueLossy]) error{
			"data":    func(s *saga.Instance[valueLossy]) error { s.Data = lossy; return s.Send(Note{}, "out") },
			"error":   func(s *saga.Instance[valueLossy]) error { s.Data.Cause = errSagaStep; return nil },
			"send":    func(s *saga.Instance[valueLossy]) error { return s.Send(lossy, "out") },
			"timeout": func(s *saga.Instance[valueLossy]) error { return s.SetTimeout(&lossy, time.Second) },
			"undo":    func(s *saga.Instance[valueLossy]) error { return s.Compensate(lossy, "out") },
		}
		r.Start(valueSaga(r.Container("orders"), func(_ context.Context, s *saga.Instance[valueLossy], m sagaStart) error { return writes[m.Key](s) }))
		for key := range writes {
			r.Send(sagaStart{Key: key}, "orders", bus.WithID(key))
		}
		for _, e := range r.Poison("orders", len(writes)) {
			r.Contains(e.Failure.Error, map[bool]string{true: "valueLossy.Cause", false: "valueLossy.settled"}[e.ID == "error"], `json:"-"`)
			rig.Equal(r, "the attempts", e.Failure.Attempts, 1)
			sagaIsAbsent(r, e.ID)
		}
		rig.Equal(r, "the sends", r.Depth("out"), 0)

		deep := bus.Raw{Type: "deep", Body: []byte(strings.Repeat("[", 10_000) + strings.Repeat("]", 10_000))}
		r.Contains(fmt.Sprint(r.Client().Send(r.Context(), deep, "out")), "levels deep")
		r.Contains(fmt.Sprint(r.Client().Send(r.Context(), sagaStart{Key: "G\xe4rtner"}, "orders")), "sagaStart.Key", "UTF-8")
		pull := workqueue.NewPullQueue[valueLossy]("pulled", workqueue.WithBackend(r.Backend()))
		r.Contains(fmt.Sprint(pull.Publish(r.Context(), lossy)), "valueLossy.settled")
		r.Must(pull.Close())
	}},

	rig.Scenario{Name: "a value in a job is exact or refused, and a refused result spends no retries", Run: func(r *rig.Rig) {
		var runs atomic.Int32
		q := workqueue.New("jobs", func(_ context.Context, in valueLossy) (valueLossy, error) {
			runs.Add(1)
			in.settled = in.Extra == nil
			return in, nil
		}, workqueue.WithBackend(r.Backend()))
		_, err := q.Add(r.Context(), valueLossy{Cause: errSagaStep})
		r.Contains(fmt.Sprint(err), "the job's input", "valueLossy.Cause")
		ctx, cancel := context.WithCancel(r.Context())
		done := make(chan error)
		go func() { done <- q.Run(ctx) }()
		defer func() { cancel(); r.Must(<-done) }()

		id, err := q.Add(ctx, valueLossy{Extra: map[string]any{"id": 8123456789012345679}})
		r.Must(err)
		out, err := q.Wait(ctx, id)
		r.Must(err)
		rig.Equal(r, "the result", out.Extra, map[string]any{"id": json.Number("8123456789012345679")})
		id, err = q.Add(ctx, valueLossy{})
		r.Must(err)
		_, err = q.Wait(ctx, id)
		r.Contains(fmt.Sprint(err), "the job's result", "valueLossy.settled")
		rig.Equal(r, "poisoned, and the runs", []any{errors.Is(err, workqueue.ErrPoisoned), runs.Load()}, []any{true, int32(2)})
	}},

	rig.Scenario{Name: "a value type that can keep nothing is reported at the start", Run: func(r *rig.Rig) {
		c := valueSaga(r.Container("orders"), func(context.Context, *saga.Instance[valuePriced], sagaStart) error { return nil })
		rig.Collect[valuePriced](c)
		err := fmt.Sprint(c.Start(r.Context()))
		rig.Equal(r, "the mistakes in "+err, strings.Count(err, "valuePriced.Price"), 2)
		_, addErr := workqueue.NewProducer[int, valuePriced]("jobs", workqueue.WithBackend(r.Backend())).Add(r.Context(), 1)
		r.Contains(fmt.Sprint(addErr), "valuePriced.Price")
		r.Contains(fmt.Sprint(r.Client().Send(r.Context(), valuePriced{valueAmount{cents: 5}}, "orders")), "valuePriced.Price.cents")
	}},

	rig.Scenario{Name: "a value in an any stays exact through messages and saga steps", Run: func(r *rig.Rig) {
		c := valueSaga(r.Container("orders"), func(_ context.Context, s *saga.Instance[valueLossy], _ sagaStart) error {
			if s.Data.Extra == nil {
				s.Data.Extra = map[string]any{"id": 8123456789012345679, "power": 1 << 60, "count": 3}
				return nil
			}
			return s.Send(s.Data, "out")
		})
		out := r.Container("out")
		got := rig.Collect[valueLossy](out)
		r.Start(out)
		sagaInvoke(r, c, sagaStart{Key: "k"}, sagaStart{Key: "k"}, sagaStart{Key: "k"})
		for _, m := range got.Await(r, 2) {
			rig.Equal(r, "the numbers", m.Msg.Extra, map[string]any{"id": json.Number("8123456789012345679"), "power": float64(1 << 60), "count": 3.0})
		}
	}},

	rig.Scenario{Name: "a raw value keeps every byte through marks, replies, undos, sessions, deferral, forwarding and poison", Run: func(r *rig.Rig) {
		var hooked rig.List[bool]
		orders := valueSaga(r.Container("orders", handlers.WithOutgoingHook(func(_ context.Context, m *bus.Outgoing) error {
			_, isRaw := m.Message.(bus.Raw)
			hooked.Add(isRaw)
			return nil
		})), func(_ context.Context, s *sagaInstance, m sagaStart) (err error) {
			if m.Note == "abort" {
				s.Abort("done")
				return nil
			}
			for i := range valueRawBodies {
				raw := valueRaw(i)
				err = errors.Join(err, s.Send(raw, "relay"), s.Send(raw, "out", bus.InSession("s")), s.ReplyToOriginator(raw), s.Compensate(raw, "out"))
			}
			return err
		})
		relay := r.Container("relay")
		handlers.RegisterFunc(relay, func(_ context.Context, b *bus.Bus, _ bus.Raw) error {
			if b.Message().Resumed {
				return b.Forward("refuser")
			}
			token, err := b.Defer()
			return errors.Join(err, b.Send(Note{Text: string(token)}, "resumer"))
		})
		resumer, refuser, out := r.Container("resumer"), r.Container("refuser"), r.Container("out")
		handlers.RegisterFunc(resumer, func(_ context.Context, b *bus.Bus, m Note) error { return b.Resume(bus.Token(m.Text)) })
		handlers.RegisterFunc(refuser, func(context.Context, *bus.Bus, bus.Raw) error { return bus.Permanent(errSagaStep) })
		got := rig.Collect[bus.Raw](out)
		r.Start(orders, relay, resumer, refuser, out)
		r.Send(sagaStart{Key: "k"}, "orders", bus.WithReplyTo("out"))
		got.Await(r, 2*len(valueRawBodies))
		r.Send(sagaStart{"k", "abort"}, "orders")
		for _, m := range got.Await(r, 3*len(valueRawBodies)) {
			valueIsIntact(r, m.Msg.Type, m.Msg.Body)
		}
		for _, e := range r.Poison("refuser", len(valueRawBodies)) {
			_, body, err := bodies.Open(r.Context(), r.Storage(), e)
			r.Must(err)
			valueIsIntact(r, e.Type, body)
		}
		rig.Equal(r, "hooks saw bus.Raw", !strings.Contains(fmt.Sprint(hooked.All()), "false"), true)
	}},

	rig.Scenario{Name: "the later value of a header wins, whatever the case of its name", Run: func(r *rig.Rig) {
		c := r.Container("notes")
		got := rig.Collect[Note](c)
		r.Start(c)
		var batch []sendonly.Message
		for range 10 {
			batch = append(batch, sendonly.Message{Body: Note{}, Service: "notes", Options: []bus.Option{bus.WithHeader("Region", "a"), bus.WithHeader("region", "b")}})
		}
		r.Must(r.Client().SendBatch(r.Context(), batch))
		for _, m := range got.Await(r, len(batch)) {
			rig.Equal(r, "the headers", m.Headers, map[string]string{"region": "b"})
		}
	}},

	rig.Scenario{Name: "every value that CloudEvents allows is read, also after a retry", Run: func(r *rig.Rig) {
		var got rig.List[string]
		note := func(b *bus.Bus, body any) error {
			m := b.Message()
			if m.Attempt == 1 {
				return errSagaStep
			}
			got.Add(fmt.Sprintln(m.SentAt.UTC().Format(time.DateTime), m.Headers, m.Extensions, m.ContentType, body))
			return nil
		}
		c := r.Container("notes")
		handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, m bus.Raw) error { return note(b, string(m.Body)) })
		handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, m valueText) error { return note(b, m) })
		r.Start(c)
		const never = "0001-01-01 00:00:00"
		cases := map[string]string{
			`,"time":"2026-01-02t03:04:05z","data":{"a": 1}`:   `2026-01-02 03:04:05 map[] map[]  {"a": 1}`,
			`,"time":"2016-12-31T23:59:60Z","correlationid":7`: "2017-01-01 00:00:00 map[] map[]  ",
			`,"headers":"a=b","region":"eu","level":3`:         never + " map[] map[headers:a=b level:3 region:eu]  ",
			`,"headers":true`: never + " map[] map[headers:true]  ",
			`,"datacontenttype":"text/xml","data":"<a b=\"c\"/>"`:                          never + ` map[] map[] text/xml <a b="c"/>`,
			`,"datacontenttype":"Application/X+JSON; charset=utf-8","data":"a"`:            never + ` map[] map[] Application/X+JSON; charset=utf-8 "a"`,
			`,"datacontenttype":"text/plain","data":"\"a\"","type":"acceptance.valueText"`: never + ` map[] map[] text/plain "a"`,
		}
		var want []string
		for members, read := range cases {
			r.Enqueue("notes", foreignEvent(fmt.Sprint(len(want)), members))
			want = append(want, read+"\n")
		}
		rig.Equal(r, "the events", sorted(got.Await(r, len(want))), sorted(want))
	}},

	rig.Scenario{Name: "a value that only a newer build knows survives an older build's step, until a migration removes it", Run: func(r *rig.Rig) {
		type (
			oldLine  struct{ SKU string }
			oldOrder struct {
				Note  string `json:",omitempty"`
				To    struct{ City string }
				Lines []oldLine
			}
			newLine  struct{ SKU, Discount string }
			newOrder struct {
				Note, Coupon string
				To           struct{ City, Floor string }
				Lines        []newLine
			}
		)
		first := newOrder{Note: "call", Coupon: "spring", Lines: []newLine{{"a", "5%"}, {"b", "10%"}}}
		first.To.Floor = "3"
		sagaInvoke(r, valueSaga(r.Container("orders"), func(_ context.Context, s *saga.Instance[newOrder], _ sagaStart) error {
			s.Data = first
			return nil
		}), sagaStart{Key: "k"})
		oldStep := func(_ context.Context, s *saga.Instance[oldOrder], _ sagaStart) error {
			s.Data.Note, s.Data.To.City, s.Data.Lines = "", "Bonn", []oldLine{{"b"}, {"c"}}
			return nil
		}
		sagaInvoke(r, valueSaga(r.Container("orders"), oldStep), sagaStart{Key: "k"})
		want := newOrder{Coupon: "spring", To: first.To, Lines: []newLine{{"b", "10%"}, {"c", ""}}}
		want.To.City = "Bonn"
		s, err := saga.NewReader[newOrder](r.Backend(), "orders", "order").Get(r.Context(), "k")
		r.Must(err)
		rig.Equal(r, "the data", s.Data, want)

		version := saga.Version(2, func(_ int, data json.RawMessage) (json.RawMessage, error) {
			var fields map[string]any
			r.Must(json.Unmarshal(data, &fields))
			delete(fields, "Coupon")
			return json.Marshal(fields)
		})
		sagaInvoke(r, valueSaga(r.Container("orders"), oldStep, version), sagaStart{Key: "k"})
		s, err = saga.NewReader[newOrder](r.Backend(), "orders", "order", version).Get(r.Context(), "k")
		r.Must(err)
		want.Coupon = ""
		rig.Equal(r, "the migrated data", s.Data, want)
	}},
)
