// Package azure is what the three Azure Storage drivers share: reading
// connection strings, making SDK clients, creating on first use, and errors
// that hold no secret.
package azure

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/azure-sdk-for-go/sdk/data/aztables"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azqueue/v2"

	"github.com/sagabus/sagabus/internal/driver/drivers"
)

const (
	// The SDKs' own queue and blob versions are newer than Azurite accepts.
	apiVersion = "2023-11-03"

	idleConnections = 256
	tryTimeout      = 20 * time.Second
	blobTryTimeout  = time.Minute // a try moves up to 4 MiB
)

// Account makes the clients of one storage account. They share a connection
// pool.
type Account struct {
	address
	credential azcore.TokenCredential
	noCreate   bool
	http       *http.Client
}

// Open reads a connection string or an azure:// URL. It makes no request.
func Open(url string, s drivers.Settings) (*Account, error) {
	addr, err := parse(url)
	if err != nil {
		return nil, err
	}
	a := &Account{address: addr, noCreate: s.NoCreate}
	// With the build tag sagabus_noazure, the settings can hold a value of any type.
	if a.credential, _ = any(s.Credential).(azcore.TokenCredential); a.credential == nil && s.Credential != nil {
		return nil, fmt.Errorf("a %T is no Azure credential: pass an azcore.TokenCredential", s.Credential)
	}
	if a.key == "" && a.sas == "" && a.credential == nil {
		if a.credential, err = azidentity.NewDefaultAzureCredential(nil); err != nil {
			return nil, Explain("find an Azure credential", err)
		}
	}
	a.http = &http.Client{
		Transport: &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			DialContext:         (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
			TLSClientConfig:     s.TLS.Clone(),
			TLSHandshakeTimeout: 10 * time.Second,
			MaxIdleConnsPerHost: idleConnections,
			IdleConnTimeout:     time.Minute,
			DisableCompression:  true, // a gzipped blob is read as it was stored
		},
		// Storage never redirects, and following would hand a SAS to another host.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return a, nil
}

// Close frees the idle connections of the account's clients.
func (a *Account) Close() { a.http.CloseIdleConnections() }

// QueueEndpoint identifies the account's queue service. It holds no secret.
func (a *Account) QueueEndpoint() string { return a.endpoints[queueService] }

// Queues returns a client of the queue service.
func (a *Account) Queues() (*azqueue.ServiceClient, error) {
	url, err := a.serviceURL(queueService)
	if err != nil {
		return nil, err
	}
	o := &azqueue.ClientOptions{ClientOptions: a.options(tryTimeout, pinVersion{}, omitBody{})}
	switch {
	case a.sas != "":
		return azqueue.NewServiceClientWithNoCredential(url, o)
	case a.key == "":
		return azqueue.NewServiceClient(url, a.credential, o)
	}
	key, err := azqueue.NewSharedKeyCredential(a.account, a.key)
	if err != nil {
		return nil, err
	}
	return azqueue.NewServiceClientWithSharedKeyCredential(url, key, o)
}

// Tables returns a client of the table service.
func (a *Account) Tables() (*aztables.ServiceClient, error) {
	url, err := a.serviceURL(tableService)
	if err != nil {
		return nil, err
	}
	o := &aztables.ClientOptions{ClientOptions: a.options(tryTimeout)}
	switch {
	case a.sas != "":
		return aztables.NewServiceClientWithNoCredential(url, o)
	case a.key == "":
		return aztables.NewServiceClient(url, a.credential, o)
	}
	key, err := aztables.NewSharedKeyCredential(a.account, a.key)
	if err != nil {
		return nil, err
	}
	return aztables.NewServiceClientWithSharedKey(url, key, o)
}

// Blobs returns a client of the blob service. A try, with the reading of its
// response, is cut off after a minute: move large blobs in pieces.
func (a *Account) Blobs() (*azblob.Client, error) {
	url, err := a.serviceURL(blobService)
	if err != nil {
		return nil, err
	}
	o := &azblob.ClientOptions{ClientOptions: a.options(blobTryTimeout, pinVersion{})}
	switch {
	case a.sas != "":
		return azblob.NewClientWithNoCredential(url, o)
	case a.key == "":
		return azblob.NewClient(url, a.credential, o)
	}
	key, err := azblob.NewSharedKeyCredential(a.account, a.key)
	if err != nil {
		return nil, err
	}
	return azblob.NewClientWithSharedKeyCredential(url, key, o)
}

func (a *Account) serviceURL(svc service) (string, error) {
	endpoint, ok := a.endpoints[svc]
	if !ok {
		return "", fmt.Errorf("the Azure Storage setting names endpoints but no %sEndpoint; add it", svc)
	}
	if a.sas != "" {
		return endpoint + "/?" + a.sas, nil
	}
	return endpoint + "/", nil
}

func (a *Account) options(timeout time.Duration, policies ...policy.Policy) azcore.ClientOptions {
	return azcore.ClientOptions{Transport: a.http, Retry: retries(timeout), PerCallPolicies: policies}
}

// retries bridges about a second. Callers wait out anything longer.
func retries(timeout time.Duration) policy.RetryOptions {
	return policy.RetryOptions{
		MaxRetries:    3,
		TryTimeout:    timeout,
		RetryDelay:    100 * time.Millisecond,
		MaxRetryDelay: 5 * time.Second,
	}
}

// RetryOnlyRefusals makes a call repeat only when the server turned it away,
// for requests that do harm when repeated after a lost response.
func RetryOnlyRefusals(ctx context.Context) context.Context {
	o := retries(tryTimeout)
	o.ShouldRetry = func(resp *http.Response, err error) bool {
		return err == nil && resp.StatusCode == http.StatusServiceUnavailable
	}
	return policy.WithRetryOptions(ctx, o)
}

type pinVersion struct{}

func (pinVersion) Do(req *policy.Request) (*http.Response, error) {
	req.Raw().Header["x-ms-version"] = []string{apiVersion} // not Set: the SDKs use this spelling
	return req.Next()
}

// KeepText makes an UpdateMessage leave the message's text alone. The service
// does so for a request with no body, which the SDK cannot send.
func KeepText(ctx context.Context) context.Context {
	return context.WithValue(ctx, omitBody{}, true)
}

type omitBody struct{}

func (omitBody) Do(req *policy.Request) (*http.Response, error) {
	if req.Raw().Context().Value(omitBody{}) != nil {
		if err := req.SetBody(nil, ""); err != nil {
			return nil, err
		}
	}
	return req.Next()
}

// AccountOf returns the account of an Azure Storage driver, or nil for another.
func AccountOf(driver io.Closer) *Account {
	if d, isAzure := driver.(interface{ Account() *Account }); isAzure {
		return d.Account()
	}
	return nil
}
