//go:build !sagabus_noazure

package service

import (
	"context"
	"errors"
	"io"

	"github.com/Azure/azure-sdk-for-go/sdk/data/aztables"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azqueue/v2"

	"github.com/sagabus/sagabus/internal/driver/azure"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// provideAzureClients leaves out each client that the user has provided.
func (r *Ready) provideAzureClients(ctx context.Context, w *Wiring) {
	provideClient[*azqueue.ServiceClient](ctx, r, w, (*azure.Account).Queues, func(b *storage.Backend) io.Closer { return b.Transport })
	provideClient[*aztables.ServiceClient](ctx, r, w, (*azure.Account).Tables, func(b *storage.Backend) io.Closer { return b.Store })
	provideClient[*azblob.Client](ctx, r, w, (*azure.Account).Blobs, func(b *storage.Backend) io.Closer { return b.Blobs })
}

func provideClient[C any](ctx context.Context, r *Ready, w *Wiring, newClient func(*azure.Account) (C, error), driver func(*storage.Backend) io.Closer) {
	_ = w.Injector.Provide(func() (none C, _ error) {
		b, err := r.openBackend(ctx)
		if err != nil {
			return none, err
		}
		account := azure.AccountOf(driver(seam.Open(b)))
		if account == nil {
			return none, errors.New("that part of the back end is not on Azure Storage: set AzureWebJobsStorage, or provide the client yourself")
		}
		return newClient(account)
	})
}
