package azurequeue_test

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azqueue/v2"

	"github.com/sagabus/sagabus/internal/driver/azure"
	"github.com/sagabus/sagabus/test/testserver/azureguard"
	"github.com/sagabus/sagabus/test/testserver/azurite"
	"github.com/sagabus/sagabus/transport"
)

// fixture is an empty queue behind a guard of its own.
type fixture struct {
	*testing.T
	guard    *azureguard.Guard
	queue    string
	queues   transport.Transport
	receiver transport.Receiver
	sdk      *azqueue.QueueClient
}

func TestQueues(t *testing.T) {
	t.Parallel()
	server := azurite.Start(t)
	for name, check := range checks {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := &fixture{T: t, guard: azureguard.Before(t, server), queue: strings.ToLower(rand.Text())}
			f.queues = open(t, f.guard.URL, transport.Settings{})
			f.receiver = f.listen(f.queues)
			account, err := azure.Open(server.URL, transport.Settings{})
			must(t, err)
			t.Cleanup(account.Close)
			service, err := account.Queues()
			must(t, err)
			f.sdk = service.NewQueueClient(f.queue)
			f.guard.TakeCounts()
			check(f)
		})
	}
}

// Azure also limits the request, in which a quote takes five bytes.
func TestARequestThatIsTooLargeIsNoOutage(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("x-ms-error-code", "RequestBodyTooLarge")
		w.WriteHeader(http.StatusRequestEntityTooLarge)
	}))
	defer server.Close()
	queues := open(t, "SharedAccessSignature=sig=x;QueueEndpoint="+server.URL+"/account", transport.Settings{})
	quotes := transport.Message{Queue: "orders", Body: []byte(strings.Repeat(`"`, 40<<10)), Verbatim: true}
	if err := queues.Send(t.Context(), []transport.Message{quotes}); !errors.Is(err, transport.ErrTooLarge) {
		t.Errorf("got %v; want ErrTooLarge", err)
	}
}

func (f *fixture) listen(queues transport.Transport) transport.Receiver {
	receiver, err := queues.Listen(f.Context(), f.queue, transport.ListenOptions{Lease: time.Hour})
	must(f.T, err)
	f.Cleanup(func() { must(f.T, receiver.Close()) })
	return receiver
}

func (f *fixture) send(n int) {
	f.Helper()
	must(f.T, f.queues.Send(f.Context(), slices.Repeat([]transport.Message{{Queue: f.queue, Body: []byte("hello")}}, n)))
}

func (f *fixture) receive(limit, want int) []transport.Delivery {
	f.Helper()
	got, err := f.receiver.Receive(f.Context(), limit, 0)
	if err != nil || len(got) != want {
		f.Fatalf("received %d messages and %v; want %d", len(got), err, want)
	}
	return got
}

func (f *fixture) wantRequests(want azureguard.Counts) {
	f.Helper()
	if got := f.guard.TakeCounts(); !maps.Equal(got, want) {
		f.Errorf("requests: %v; want %v", got, want)
	}
}

// abandonReceive cancels a Receive whose request then reaches the server.
func (f *fixture) abandonReceive() {
	ctx, cancel := context.WithCancel(f.Context())
	returned := make(chan struct{})
	defer close(returned)
	f.guard.SetFaults(func(azureguard.Request) azureguard.Fault {
		cancel()
		<-returned
		return azureguard.None
	})
	if _, err := f.receiver.Receive(ctx, 5, time.Hour); !errors.Is(err, context.Canceled) {
		f.Fatalf("Receive gave %v", err)
	}
}

var checks = map[string]func(*fixture){
	"a message is stored in base64 and never expires": func(f *fixture) {
		f.send(1)
		head, err := f.sdk.PeekMessage(f.Context(), nil)
		must(f.T, err)
		if m := head.Messages[0]; *m.MessageText != "aGVsbG8=" || m.ExpirationTime.Year() != 9999 {
			f.Errorf("stored %q until %v", *m.MessageText, m.ExpirationTime)
		}
		d := f.receive(1, 1)[0]
		if string(d.Encoded) != "aGVsbG8=" || !d.ExpiresAt.IsZero() {
			f.Errorf("received %+v", d)
		}
		must(f.T, d.Lease.Ack(f.Context()))
		f.wantRequests(azureguard.Counts{azureguard.Send: 1, azureguard.Receive: 1, azureguard.Delete: 1})
	},
	"another program's text survives renewals and requeues": func(f *fixture) {
		for text, body := range map[string]string{
			` {"a": "<é&>"}` + "\r\n\t": ` {"a": "<é&>"}` + "\r\n\t",
			"aGVs\nbG8=":                "hello",
			"aGVsbG8":                   "aGVsbG8",
			"":                          "",
		} {
			_, err := f.sdk.EnqueueMessage(f.Context(), text, nil)
			must(f.T, err)
			first := f.receive(1, 1)[0]
			_, err = first.Lease.Renew(f.Context())
			must(f.T, err)
			must(f.T, first.Lease.Requeue(f.Context(), nil, 0))
			d := f.receive(1, 1)[0]
			if string(d.Body) != body || (d.Encoded == nil) != (text == body) || d.Encoded != nil && string(d.Encoded) != text || d.ExpiresAt.IsZero() {
				f.Errorf("%q came as %q from %q, expiring %v", text, d.Body, d.Encoded, d.ExpiresAt)
			}
			must(f.T, d.Lease.Ack(f.Context()))
		}
	},
	"what the service would change or refuse is not sent": func(f *fixture) {
		for want, m := range map[string]transport.Message{
			"control": {Body: []byte("a\x00"), Verbatim: true},
			"UTF-8":   {Body: []byte("a\xff"), Verbatim: true},
			"7 days":  {Delay: 7*24*time.Hour + 1},
		} {
			m.Queue = f.queue
			if err := f.queues.Send(f.Context(), []transport.Message{m}); err == nil || !strings.Contains(err.Error(), want) {
				f.Errorf("got %v; want %q", err, want)
			}
		}
		f.wantRequests(azureguard.Counts{})
	},
	"verbatim text may be as long as the service allows": func(f *fixture) {
		m := transport.Message{Queue: f.queue, Body: []byte(strings.Repeat("-", 64<<10)), Verbatim: true}
		must(f.T, f.queues.Send(f.Context(), []transport.Message{m}))
		if d := f.receive(1, 1)[0]; !slices.Equal(d.Body, m.Body) {
			f.Errorf("received %d bytes", len(d.Body))
		}
		m.Body = append(m.Body, '-')
		if err := f.queues.Send(f.Context(), []transport.Message{m}); !errors.Is(err, transport.ErrTooLarge) {
			f.Errorf("got %v; want ErrTooLarge", err)
		}
	},
	"a large limit costs one request when idle and is filled from a backlog": func(f *fixture) {
		f.receive(70, 0)
		f.wantRequests(azureguard.Counts{azureguard.Receive: 1})
		f.send(140)
		f.receive(70, 70)
		f.receive(70, 70)
		f.wantRequests(azureguard.Counts{azureguard.Send: 140, azureguard.Receive: 6})
	},
	"a send wakes a receiver of another transport": func(f *fixture) {
		receiver := f.listen(open(f.T, f.guard.URL, transport.Settings{}))
		f.send(1)
		f.receive(1, 1)
		// The queue is empty again, so only the bell can end this wait.
		ctx, cancel := context.WithTimeout(f.Context(), time.Minute)
		defer cancel()
		_, err := receiver.Receive(ctx, 1, time.Hour)
		must(f.T, err)
	},
	"what a cancelled Receive took goes to the next": func(f *fixture) {
		f.send(3)
		f.abandonReceive()
		f.receive(2, 2)
		f.receive(2, 1)
		f.wantRequests(azureguard.Counts{azureguard.Send: 3, azureguard.Receive: 1})
	},
	"what a cancelled Receive took is given back by Close": func(f *fixture) {
		f.send(1)
		f.abandonReceive()
		must(f.T, f.receiver.Close())
		f.receiver = f.listen(f.queues)
		f.receive(1, 1)
	},
	"a receive whose response breaks off hides no second batch": func(f *fixture) {
		f.send(2)
		f.guard.SetFaults(azureguard.First(1, azureguard.Receive, azureguard.CutResponse))
		if got, err := f.receiver.Receive(f.Context(), 1, 0); err == nil {
			f.Fatalf("received %v", got)
		}
		f.receive(2, 1)
	},
	"throttled requests are repeated": func(f *fixture) {
		f.guard.SetFaults(azureguard.First(2, azureguard.Send, azureguard.Throttle))
		f.send(1)
		f.guard.SetFaults(azureguard.First(2, azureguard.Receive, azureguard.Throttle))
		f.receive(5, 1)
	},
	"a lost response to a send makes a copy": func(f *fixture) {
		f.guard.SetFaults(azureguard.First(1, azureguard.Send, azureguard.DropResponse))
		f.send(1)
		f.receive(5, 2)
	},
	"a lost response to an update costs the lease and not the message": func(f *fixture) {
		f.send(1)
		f.guard.SetFaults(azureguard.First(1, azureguard.Update, azureguard.DropResponse))
		if err := f.receive(1, 1)[0].Lease.Requeue(f.Context(), []byte("new"), 0); !errors.Is(err, transport.ErrLeaseLost) {
			f.Fatalf("Requeue gave %v", err)
		}
		d := f.receive(5, 1)[0]
		f.guard.SetFaults(azureguard.First(1, azureguard.Update, azureguard.DropResponse))
		if _, err := d.Lease.Renew(f.Context()); !errors.Is(err, transport.ErrLeaseLost) || string(d.Body) != "new" {
			f.Fatalf("Renew of %q gave %v", d.Body, err)
		}
		if counts, err := f.queues.Count(f.Context(), f.queue); err != nil || counts.Total != 1 {
			f.Errorf("Count gave %v, %v", counts, err)
		}
	},
	"a SAS that may only process messages can listen": func(f *fixture) {
		f.send(1)
		f.receiver = f.listen(open(f.T, f.guard.SAS("p", time.Now().Add(time.Hour)), transport.Settings{NoCreate: true}))
		must(f.T, f.receive(1, 1)[0].Lease.Ack(f.Context()))
	},
	"NoCreate reports a missing queue": func(f *fixture) {
		queues := open(f.T, f.guard.URL, transport.Settings{NoCreate: true})
		_, listenErr := queues.Listen(f.Context(), "absent", transport.ListenOptions{})
		sendErr := queues.Send(f.Context(), []transport.Message{{Queue: "absent"}})
		if !errors.Is(listenErr, transport.ErrQueueNotFound) || !errors.Is(sendErr, transport.ErrQueueNotFound) {
			f.Errorf("got %v and %v", listenErr, sendErr)
		}
	},
}
