// Package azureblob is the blob store on Azure Blob Storage. Package backend
// includes it, and opens it for a storage connection string or azure://ACCOUNT.
//
// A blob is a block blob that holds exactly the bytes given. It moves in pieces
// of 4 MiB, so a smaller one costs one request.
package azureblob

import (
	"context"
	"fmt"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/service"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/driver/azure"
)

const pieceBytes = 4 << 20

func init() { claimcheck.Register("azure", Open) }

type store struct {
	account *azure.Account
	service *service.Client
}

// Open returns the blobs of the account that a connection string or an azure://
// URL names. It makes no request, so it fails only on a faulty url. The result
// is also a [claimcheck.Lister].
func Open(_ context.Context, url string, s claimcheck.Settings) (claimcheck.Store, error) {
	account, err := azure.Open(url, s)
	if err != nil {
		return nil, err
	}
	client, err := account.Blobs()
	if err != nil {
		return nil, err
	}
	return &store{account: account, service: client.ServiceClient()}, nil
}

func (s *store) Delete(ctx context.Context, k claimcheck.Key) error {
	_, err := s.blob(k).Delete(ctx, &blob.DeleteOptions{DeleteSnapshots: new(blob.DeleteSnapshotsOptionTypeInclude)})
	if isBlobMissing(err) {
		return nil
	}
	return explain("delete", k, err)
}

func (s *store) Names(ctx context.Context, container string) ([]string, error) {
	var names []string
	for pages := s.service.NewContainerClient(container).NewListBlobsFlatPager(nil); pages.More(); {
		page, err := pages.NextPage(ctx)
		if isContainerMissing(err) {
			return nil, nil
		}
		if err != nil {
			return nil, azure.Explain(fmt.Sprintf("list container %q", container), err)
		}
		if page.Segment == nil {
			continue
		}
		for _, item := range page.Segment.BlobItems {
			names = append(names, *item.Name)
		}
	}
	return names, nil
}

func (s *store) Close() error {
	s.account.Close()
	return nil
}

func (s *store) blob(k claimcheck.Key) *blockblob.Client {
	return s.service.NewContainerClient(k.Container).NewBlockBlobClient(k.Name)
}

func explain(action string, k claimcheck.Key, err error) error {
	if err == nil {
		return nil
	}
	return azure.Explain(fmt.Sprintf("%s blob %q in container %q", action, k.Name, k.Container), err)
}

func isContainerMissing(err error) bool {
	code := azure.Code(err)
	return code == "ContainerNotFound" || code == "ContainerBeingDeleted"
}

func isBlobMissing(err error) bool {
	return azure.Code(err) == "BlobNotFound" || isContainerMissing(err)
}
