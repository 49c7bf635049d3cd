package servicebus_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"
	"go.uber.org/goleak"

	server "github.com/sagabus/sagabus/test/testserver/servicebus"
	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/transport/servicebus"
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

func (f *fixture) open(url string, s transport.Settings) transport.Transport {
	f.Helper()
	tr, err := servicebus.Open(f.ctx, url, s)
	f.must(err)
	f.Cleanup(func() { f.must(tr.Close()) })
	return tr
}

func (f *fixture) send(queue, body string) {
	f.Helper()
	f.must(f.tr.Send(f.ctx, []transport.Message{{Queue: queue, Body: []byte(body)}}))
}

func (f *fixture) listen(queue string) transport.Receiver {
	f.Helper()
	r, err := f.tr.Listen(f.ctx, queue, transport.ListenOptions{Lease: 2 * time.Minute, Prefetch: 1})
	f.must(err)
	return r
}

// expect looks past the errors of an outage.
func (f *fixture) expect(r transport.Receiver, body string) transport.Delivery {
	f.Helper()
	for {
		got, err := r.Receive(f.ctx, 1, 200*time.Millisecond)
		if f.ctx.Err() != nil || len(got) > 0 && string(got[0].Body) != body {
			f.Fatalf("got %.200s, %v; want %.40q", fmt.Sprint(got), err, body)
		}
		if len(got) > 0 {
			return got[0]
		}
	}
}

// declare creates the queue as an administrator would.
func (f *fixture) declare(properties admin.QueueProperties) {
	f.Helper()
	_, err := f.manager().CreateQueue(f.ctx, f.queue, &admin.CreateQueueOptions{Properties: &properties})
	f.must(err)
}

func (f *fixture) manager() *admin.Client {
	f.Helper()
	proxy := f.tlsProxy()
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: proxy.trust, DisableKeepAlives: true}}
	manager, err := admin.NewClient(proxy.addr, staticToken(f.server.Key), &admin.ClientOptions{ClientOptions: azcore.ClientOptions{Transport: client}})
	f.must(err)
	return manager
}

func (f *fixture) plainSender() *azservicebus.Sender {
	f.Helper()
	client, err := azservicebus.NewClientFromConnectionString(f.server.URL, nil)
	f.must(err)
	f.Cleanup(func() { _ = client.Close(context.Background()) })
	sender, err := client.NewSender(f.queue, nil)
	f.must(err)
	return sender
}

type staticToken string

func (s staticToken) GetToken(context.Context, policy.TokenRequestOptions) (azcore.AccessToken, error) {
	return azcore.AccessToken{Token: string(s), ExpiresOn: time.Now().Add(time.Hour)}, nil
}

// proxy puts TLS in front of the stand-in.
type proxy struct {
	addr  string
	trust *tls.Config
	conns sync.Map
	// conflicts is how many more creations are answered as if another client's were under way.
	conflicts atomic.Int32
}

func (f *fixture) tlsProxy() *proxy {
	f.Helper()
	certified := httptest.NewTLSServer(nil)
	certified.Close()
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: certified.TLS.Certificates})
	f.must(err)
	p := &proxy{addr: listener.Addr().String(), trust: certified.Client().Transport.(*http.Transport).TLSClientConfig}
	f.Cleanup(func() { listener.Close(); p.cut() })
	pipe := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		to.Close()
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			peer, err := net.Dial("tcp", f.server.Addr)
			if err != nil {
				client.Close()
				continue
			}
			p.conns.Store(peer, true)
			go pipe(client, peer)
			go pipe(peer, conflicting{client, p})
		}
	}()
	return p
}

type conflicting struct {
	net.Conn
	proxy *proxy
}

func (c conflicting) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	if !strings.HasPrefix(string(b[:n]), "PUT /") || c.proxy.conflicts.Add(-1) < 0 {
		return n, err
	}
	_, _ = io.WriteString(c.Conn, "HTTP/1.1 409 Conflict\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
	_, _ = io.Copy(io.Discard, c.Conn)
	return 0, io.EOF
}

// cut breaks the connections that are open.
func (p *proxy) cut() {
	for conn := range p.conns.Range {
		conn.(net.Conn).Close()
	}
}
