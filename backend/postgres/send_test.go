package postgres_test

import (
	"context"
	"testing"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/sendonly"
	pgtest "github.com/sagabus/sagabus/test/testserver/postgres"
)

type note struct{ Text string }

func (note) MessageName() string { return "shop.Note" }

type arrival struct {
	note
	bus.Metadata
}

// notes runs the service "inbox", and returns what waits for its next message.
func notes(t *testing.T, b *backend.Backend) func() arrival {
	arrivals := make(chan arrival, 100)
	c := handlers.NewContainer("inbox", handlers.WithBackend(b))
	handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, m note) error {
		arrivals <- arrival{m, b.Message()}
		return nil
	})
	start(t, c)
	return func() arrival {
		t.Helper()
		eventually(t, "a message", func() bool { return len(arrivals) > 0 })
		return <-arrivals
	}
}

func TestSendingWithSQL(t *testing.T) {
	onOneServer(t, map[string]func(*testing.T, string){
		"a message leaves only if its transaction commits, however late": func(t *testing.T, url string) {
			b := open(t, url)
			undone, late := begin(t, url), begin(t, url)
			exec(t, undone, `SELECT sagabus.send('inbox', 'shop.Note', '{"Text": "undone"}')`)
			exec(t, late, `SELECT sagabus.send($1, $2, $3)`, "inbox", "shop.Note", `{"Text": "late"}`)
			// Both were first to the queue, and hold up neither each other nor this.
			must(t, sendonly.New(b).Send(t.Context(), note{"prompt"}, "inbox"))
			next := notes(t, b)
			first := next()
			must(t, undone.Rollback(t.Context()))
			must(t, late.Commit(t.Context()))
			if second := next(); first.Text != "prompt" || second.Text != "late" {
				t.Errorf("got %q and %q", first.Text, second.Text)
			}
			awaitValue(t, url, `SELECT count(*) FROM sagabus.messages`, "0")
		},

		"the id, headers, delay and prefix arrive": func(t *testing.T, url string) {
			next := notes(t, open(t, url, backend.WithPrefix("staging")))
			sent := time.Now()
			expectValue(t, url, `SELECT sagabus.send(' Inbox ', 'shop.Note', jsonb_build_object('Text', E'"ñ\n'),
				id => 'a"1', headers => '{"tenant": "n\"orth"}', delay => '300 milliseconds', prefix => 'Staging')`, `a"1`)
			got := next()
			if got.Text != "\"ñ\n" || got.ID != `a"1` || got.Headers["tenant"] != `n"orth` || time.Since(sent) < 300*time.Millisecond {
				t.Errorf("got %+v after %v", got, time.Since(sent))
			}
			id := pgtest.Do(t, url, `SELECT sagabus.send('inbox', 'shop.Note', json_build_object('Text', 'json'), prefix => 'staging')`)
			if got := next(); got.Text != "json" || got.ID != id {
				t.Errorf("got %+v, want the id %s", got, id)
			}
		},

		"bad arguments raise an error that names them": func(t *testing.T, url string) {
			open(t, url)
			for arguments, want := range map[string]string{
				`NULL, 't', '{}'`:                                     "NULL is not a service name",
				`'in_box', 't', '{}'`:                                 "'in_box' is not a service name",
				`repeat('a', 57), 't', '{}'`:                          "3 to 56 letters",
				`'inbox', ' ', '{}'`:                                  "the type is",
				`'inbox', E'a\nb', '{}'`:                              "control characters",
				`'inbox', 't', NULL`:                                  "the body is NULL",
				`'inbox', 't', '{}, "sbonly": "x"'`:                   "invalid input syntax for type json",
				`'inbox', 't', to_json(repeat('x', 300000))`:          "the limit is 200 KiB",
				`'inbox', 't', '{}', id => ''`:                        "the id is",
				`'inbox', 't', '{}', headers => '[]'`:                 "object of strings",
				`'inbox', 't', '{}', headers => '{"a": ["b"]}'`:       "object of strings",
				`'inbox', 't', '{}', headers => '{"": "b"}'`:          "empty name",
				`'inbox', 't', '{}', delay => '-1 second'`:            "the delay is",
				`'inbox', 't', '{}', prefix => 'no spaces in prefix'`: "not a name prefix",
			} {
				_, err := pgtest.Try(url, "SELECT sagabus.send("+arguments+")")
				expectError(t, err, want)
			}
			expectValue(t, url, `SELECT count(*) FROM sagabus.messages`, "0")
		},
	})
}
