// Package servicebus is the transport for Azure Service Bus queues. Importing
// it registers the URL scheme sb:
//
//	import _ "github.com/sagabus/sagabus/transport/servicebus"
//
// Messages that the broker dead-letters on a queue appear in that queue's
// poison queue. See docs/backends/service-bus.md for permissions and limits.
package servicebus

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"
	"github.com/Azure/go-amqp"

	"github.com/sagabus/sagabus/transport"
)

const (
	// maxBytes is the Standard tier's 256 KiB, less room for properties.
	maxBytes = 252 << 10
	// closeTimeout bounds each polite step of a Close.
	closeTimeout = 5 * time.Second
)

var errClosed = errors.New("servicebus: the transport or receiver is closed")

func init() { transport.Register("sb", Open) }

type namespace struct {
	client   *azservicebus.Client
	admin    *admin.Client
	http     *http.Transport
	noCreate bool
	logger   *slog.Logger

	mu        sync.Mutex
	senders   map[string]*sender
	receivers map[*receiver]struct{}
}

// Open returns a transport for a connection string, or for sb://NAMESPACE with
// Settings.Credential or else Azure's default credential chain. It connects at
// the first call, which is where a wrong key shows.
func Open(_ context.Context, url string, s transport.Settings) (transport.Transport, error) {
	a, err := parseAddress(url)
	if err != nil {
		return nil, fmt.Errorf("servicebus: %w", err)
	}
	n := &namespace{
		http:      &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: s.TLS.Clone(), IdleConnTimeout: time.Minute},
		noCreate:  s.NoCreate,
		logger:    cmp.Or(s.Logger, slog.Default()),
		senders:   map[string]*sender{},
		receivers: map[*receiver]struct{}{},
	}
	if err := n.makeClients(a, s); err != nil {
		return nil, fmt.Errorf("servicebus: %w", err)
	}
	return n, nil
}

func (n *namespace) makeClients(a address, s transport.Settings) (err error) {
	// The SDK would take a port for part of the server's name.
	secure := cmp.Or(s.TLS, &tls.Config{}).Clone()
	secure.ServerName = cmp.Or(secure.ServerName, (&url.URL{Host: a.host}).Hostname())
	options := &azservicebus.ClientOptions{
		TLSConfig: secure,
		// The default first pause, 4 s, is most of a short lock.
		RetryOptions: azservicebus.RetryOptions{RetryDelay: 200 * time.Millisecond},
	}
	adminOptions := &admin.ClientOptions{ClientOptions: azcore.ClientOptions{
		Transport: managementClient{Transport: n.http, plain: a.emulator},
		Retry:     policy.RetryOptions{TryTimeout: time.Minute},
	}}
	if a.connectionString != "" {
		if n.client, err = azservicebus.NewClientFromConnectionString(a.connectionString, options); err == nil {
			n.admin, err = admin.NewClientFromConnectionString(a.connectionString, adminOptions)
		}
		return err
	}
	// With the build tag sagabus_noazure, the settings can hold a value of any type.
	credential, fits := any(s.Credential).(azcore.TokenCredential)
	if !fits && s.Credential != nil {
		return fmt.Errorf("a %T is no Azure credential: pass an azcore.TokenCredential", s.Credential)
	}
	if credential == nil {
		if credential, err = azidentity.NewDefaultAzureCredential(nil); err != nil {
			return err
		}
	}
	if n.client, err = azservicebus.NewClient(a.host, credential, options); err == nil {
		n.admin, err = admin.NewClient(a.host, credential, adminOptions)
	}
	return err
}

// managementClient honours UseDevelopmentEmulator, which the SDK's admin
// client ignores.
type managementClient struct {
	*http.Transport
	plain bool
}

func (c managementClient) Do(request *http.Request) (*http.Response, error) {
	if c.plain {
		request = request.Clone(request.Context())
		request.URL.Scheme = "http"
	}
	return c.RoundTrip(request)
}

func (n *namespace) Limits() transport.Limits { return transport.Limits{MaxBytes: maxBytes} }

func (n *namespace) Close() error {
	n.mu.Lock()
	receivers := maps.Clone(n.receivers)
	n.mu.Unlock()
	var closing sync.WaitGroup
	for r := range receivers {
		closing.Go(func() { _ = r.Close() })
	}
	closing.Wait()
	closeLink(n.client)
	n.http.CloseIdleConnections()
	return nil
}

// closeLink reports nothing, since a link that is broken is as good as closed.
func closeLink(link interface{ Close(context.Context) error }) {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	_ = link.Close(ctx)
}

func hasCode(err error, code azservicebus.Code) bool {
	failure, ok := errors.AsType[*azservicebus.Error](err)
	return ok && failure.Code == code
}

func hasStatus(err error, status int) bool {
	response, ok := errors.AsType[*azcore.ResponseError](err)
	return ok && response.StatusCode == status
}

func hasCondition(err error, condition amqp.ErrCond) bool {
	refusal, ok := errors.AsType[*amqp.Error](err)
	return ok && refusal.Condition == condition
}

func isFull(err error) bool { return hasCondition(err, amqp.ErrCondResourceLimitExceeded) }

func isMissing(err error) bool {
	return hasCondition(err, amqp.ErrCondNotFound) || hasCode(err, azservicebus.CodeNotFound) || errors.Is(err, transport.ErrQueueNotFound)
}

func queueError(queue string, err error) error {
	switch {
	case err == nil:
		return nil
	case isMissing(err) && !errors.Is(err, transport.ErrQueueNotFound):
		err = transport.ErrQueueNotFound
	case isFull(err):
		err = fmt.Errorf("the queue or its namespace is full; raise its maximum size, or empty its dead-letter queue: %w", err)
	case hasStatus(err, http.StatusUnauthorized):
		err = fmt.Errorf("this needs a valid key with the Manage right, or the role Azure Service Bus Data Owner: %w", err)
	}
	return fmt.Errorf("servicebus: queue %q: %w", queue, err)
}
