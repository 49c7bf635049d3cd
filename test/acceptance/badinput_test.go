package acceptance

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/test/internal/rig"
)

func foreignEvent(id, members string) []byte {
	return []byte(`{"specversion":"1.0","id":"` + id + `","source":"/elsewhere","type":"acceptance.Note"` + members + `}`)
}

var _ = scenarios(
	rig.Scenario{Name: "what is no envelope goes to poison with its bytes intact while its neighbours run", Run: func(r *rig.Rig) {
		junk := []string{
			"\x00\xff\xfe junk", "ey=Jub3QgYmFzZTY0", `{"hello":"world"}`, `[1,2`,
			`{"specversion":"1.0","id":"1","source":"s","type":"acceptance.Note","sagabus":2}`,
			strings.Repeat("\xff", min(r.Storage().Transport.Limits().MaxBytes, 256<<10)),
		}
		for _, bytes := range junk {
			r.Enqueue("notes", []byte(bytes))
			r.Send(Note{}, "notes")
		}
		c := r.Container("notes")
		got := rig.Collect[Note](c)
		r.Start(c)
		var kept []string
		for _, e := range r.Poison("notes", len(junk)) {
			_, body, err := bodies.Open(r.Context(), r.Storage(), e)
			r.Must(err)
			kept = append(kept, string(body))
			r.Contains(e.Failure.Error, "envelope")
		}
		rig.Equal(r, "the bytes are the same", slices.Equal(sorted(kept), sorted(junk)), true)
		got.Await(r, len(junk))
	}},

	rig.Scenario{Name: "a body that cannot be had or does not fit goes to poison at once", Run: func(r *rig.Rig) {
		b, opened := r.Watched("open")
		c := r.Container("notes", handlers.WithBackend(b), handlers.WithBackoff(func(int) time.Duration { return time.Hour }))
		got := rig.Collect[Note](c)
		r.Start(c)
		cases := map[string][2]string{
			"misfit":  {`,"data":{"Text":42}`, "does not fit the type acceptance.Note"},
			"missing": {`,"dataref":"sagabus:messages/0194f1c2-7a10-7c55-9d3e-5b8f6e2a1c44"`, "is missing"},
			"remote":  {`,"dataref":"https://elsewhere.invalid/body"`, "never fetched"},
			"climbs":  {`,"dataref":"sagabus:messages/../rows/0194f1c2-7a10-7c55-9d3e-5b8f6e2a1c44"`, "never fetched"},
		}
		for id, c := range cases {
			r.Enqueue("notes", foreignEvent(id, c[0]))
		}
		for _, e := range r.Poison("notes", len(cases)) {
			r.Contains(e.Failure.Error, cases[e.ID][1])
			raw, err := e.MarshalJSON()
			r.Must(err)
			r.Contains(string(raw), cases[e.ID][0])
		}
		rig.Equal(r, "runs and blob reads", []int{len(got.All()), len(opened.All())}, []int{0, 1})
	}},

	rig.Scenario{Name: "an unknown type or encoding waits for a newer build and then goes to poison", Run: func(r *rig.Rig) {
		c := r.Container("notes", handlers.WithUnknownTypeWait(1500*time.Millisecond))
		rig.Collect[Note](c)
		r.Start(c)
		sent := time.Now()
		r.Send(Answer{"kept"}, "notes", bus.WithID("type"))
		r.Enqueue("notes", foreignEvent("encoding", `,"sbencoding":"zstd","data":{"Text":"kept"}`))
		for _, e := range r.Poison("notes", 2) {
			r.Contains(e.Failure.Error, map[string]string{"type": `no handler for the type "acceptance.Answer"`, "encoding": `"zstd"`}[e.ID])
			rig.Equal(r, "body, attempts and wait", []any{string(e.Data), e.Failure.Attempts, e.Failure.Time.Sub(sent) >= 1500*time.Millisecond}, []any{`{"Text":"kept"}`, 0, true})
		}
	}},

	rig.Scenario{Name: "a type that only the newer build knows is handled once that is up", Run: func(r *rig.Rig) {
		older, newer := r.Container("notes", handlers.WithMaxAttempts(1)), r.Container("notes", handlers.WithMaxAttempts(1))
		got := rig.Collect[Note](newer)
		r.Start(older)
		r.Send(Note{}, "notes")
		r.Eventually("the older build to put it back", func() bool { return strings.Contains(r.Log.String(), "waits for a build") })
		r.Stop(older)
		r.Start(newer)
		rig.Equal(r, "attempt", got.Await(r, 1)[0].Attempt, 1)
	}},

	rig.Scenario{Name: "a foreign event is a message, and keeps its attributes and size through retries and poison", Run: func(r *rig.Rig) {
		c := r.Container("notes", handlers.WithMaxAttempts(2))
		got := rig.Collect[Note](c)
		handlers.RegisterFunc(c, func(_ context.Context, _ *bus.Bus, m Note) error {
			if m.Text == "" {
				return nil
			}
			return errBroken
		})
		r.Start(c)
		r.Enqueue("notes", foreignEvent("bare", ""))
		rig.Equal(r, "source", got.Await(r, 1)[0].Source, "/elsewhere")

		members := `,"tenant":"acme","data":{"Text":"%s"}`
		text := strings.Repeat("x", min(r.Storage().Transport.Limits().MaxBytes, 256<<10)-len(foreignEvent("full", members)))
		r.Enqueue("notes", foreignEvent("full", fmt.Sprintf(members, text)))
		e := r.Poison("notes", 1)[0]
		_, body, err := bodies.Open(r.Context(), r.Storage(), e)
		r.Must(err)
		raw, err := e.MarshalJSON()
		r.Must(err)
		r.Contains(string(raw), `"tenant":"acme"`)
		rig.Equal(r, "body and attempts", []any{string(body) == `{"Text":"`+text+`"}`, e.Failure.Attempts}, []any{true, 2})
	}},
)
