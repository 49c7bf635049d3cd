package rabbitmq_test

import (
	"context"
	"crypto/rand"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/goleak"

	server "github.com/sagabus/sagabus/test/testserver/rabbitmq"
	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/transport/rabbitmq"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fixture is one scenario's transport and queue.
type fixture struct {
	*testing.T
	ctx    context.Context
	server *server.Server
	tr     transport.Transport
	queue  string
}

func newFixture(t *testing.T, s *server.Server) *fixture {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	f := &fixture{T: t, ctx: ctx, server: s, queue: "q" + strings.ToLower(rand.Text())}
	f.tr = f.open(s.URL)
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) wantError(err error, text string) {
	f.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		f.Fatalf("got %v, want an error with %q", err, text)
	}
}

func (f *fixture) open(url string) transport.Transport {
	f.Helper()
	tr, err := rabbitmq.Open(f.ctx, url, transport.Settings{})
	f.must(err)
	f.Cleanup(func() { f.must(tr.Close()) })
	return tr
}

func (f *fixture) plainClient() *amqp.Channel {
	f.Helper()
	return f.plainClientOf(f.server.URL)
}

func (f *fixture) plainClientOf(url string) *amqp.Channel {
	f.Helper()
	conn, err := amqp.Dial(url)
	f.must(err)
	f.Cleanup(func() { conn.Close() })
	ch, err := conn.Channel()
	f.must(err)
	return ch
}

func (f *fixture) trySend(body string, delay time.Duration) error {
	return f.tr.Send(f.ctx, []transport.Message{{Queue: f.queue, Body: []byte(body), Delay: delay}})
}

func (f *fixture) send(body string, delay time.Duration) {
	f.Helper()
	f.must(f.trySend(body, delay))
}

func (f *fixture) sendMany(queue string, n int, delay time.Duration) {
	f.Helper()
	msgs := make([]transport.Message, n)
	for i := range msgs {
		msgs[i] = transport.Message{Queue: queue, Body: []byte(strconv.Itoa(i)), Delay: delay}
	}
	f.must(f.tr.Send(f.ctx, msgs))
}

func (f *fixture) listen(prefetch int) transport.Receiver {
	f.Helper()
	r, err := f.tr.Listen(f.ctx, f.queue, transport.ListenOptions{Prefetch: prefetch})
	f.must(err)
	return r
}

func (f *fixture) take(r transport.Receiver, n int) (got []transport.Delivery) {
	f.Helper()
	for len(got) < n {
		more, err := r.Receive(f.ctx, min(n-len(got), 32), time.Second)
		f.must(err)
		got = append(got, more...)
	}
	return got
}

// expect looks past the errors of an outage.
func (f *fixture) expect(r transport.Receiver, body string) (d transport.Delivery) {
	f.Helper()
	f.eventually("receiving "+body, func() bool {
		got, _ := r.Receive(f.ctx, 1, time.Second)
		if len(got) > 0 {
			d = got[0]
		}
		return len(got) > 0
	})
	if string(d.Body) != body {
		f.Fatalf("received %.40q, want %.40q", d.Body, body)
	}
	return d
}

func (f *fixture) eventually(what string, done func() bool) {
	f.Helper()
	for !done() {
		select {
		case <-time.After(20 * time.Millisecond):
		case <-f.ctx.Done():
			f.Fatal("timed out " + what)
		}
	}
}

func (f *fixture) awaitReady(n int) {
	f.Helper()
	f.eventually("waiting for "+strconv.Itoa(n)+" ready messages", func() bool {
		counts, err := f.tr.Count(f.ctx, f.queue)
		return err == nil && counts.Total == n
	})
}

// awaitHeld waits until a queue holds n messages, in whatever state.
func (f *fixture) awaitHeld(vhost, queue string, n int) {
	f.Helper()
	f.eval(`{ok, Q} = rabbit_amqqueue:lookup(rabbit_misc:r(<<%q>>, queue, <<%q>>)),
		(fun Wait(Tries) when Tries > 0 ->
			case ra:local_query(amqqueue:get_pid(Q), fun rabbit_fifo:query_messages_total/1) of
				{ok, {_, %d}, _} -> ok;
				_ -> timer:sleep(20), Wait(Tries - 1)
			end
		end)(1500)`, vhost, queue, n)
}

// newVhost returns the URL of an empty virtual host, which is named like the queue.
func (f *fixture) newVhost() string {
	f.eval(`ok = rabbit_vhost:add(<<%[1]q>>, <<"test">>),
		ok = rabbit_auth_backend_internal:set_permissions(<<"guest">>, <<%[1]q>>, <<".*">>, <<".*">>, <<".*">>, <<"test">>)`, f.queue)
	return f.server.URL + f.queue
}

func (f *fixture) eval(format string, args ...any) {
	f.Helper()
	f.must(f.server.Eval(format, args...))
}
