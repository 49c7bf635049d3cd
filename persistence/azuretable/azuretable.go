// Package azuretable is the store on Azure Table Storage. Package backend
// includes it, and opens it for a storage connection string or azure://ACCOUNT.
//
// A row is one entity. Its value lies in the binary properties Value0 to
// Value3, beside the layout's version in Format.
package azuretable

import (
	"context"
	"fmt"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/data/aztables"

	"github.com/sagabus/sagabus/internal/driver/azure"
	"github.com/sagabus/sagabus/persistence"
)

const maxPage = 1000

func init() { persistence.Register("azure", Open) }

type store struct {
	account *azure.Account
	service *aztables.ServiceClient
}

// Open returns the tables of the account that a connection string or an
// azure:// URL names. It makes no request, so it fails only on a faulty url.
func Open(_ context.Context, url string, s persistence.Settings) (persistence.Store, error) {
	account, err := azure.Open(url, s)
	if err != nil {
		return nil, err
	}
	service, err := account.Tables()
	if err != nil {
		return nil, err
	}
	return &store{account: account, service: service}, nil
}

func (s *store) Get(ctx context.Context, p persistence.Partition, key string) (persistence.Row, error) {
	found, err := s.service.NewClient(p.Table).GetEntity(ctx, p.Name, key, nil)
	if isTableMissing(err) || isRowMissing(err) {
		return persistence.Row{}, persistence.ErrNotFound
	}
	if err != nil {
		return persistence.Row{}, explain("read", p, err)
	}
	row, err := decode(found.Value)
	row.Version = persistence.Version(found.ETag)
	return row, explain("read", p, err)
}

func (s *store) List(ctx context.Context, p persistence.Partition, from, to string, limit int) ([]persistence.Row, error) {
	if limit < 1 || from >= to {
		return nil, nil
	}
	filter := fmt.Sprintf("PartitionKey eq %s and RowKey ge %s and RowKey lt %s", quote(p.Name), quote(from), quote(to))
	pages := s.service.NewClient(p.Table).NewListEntitiesPager(&aztables.ListEntitiesOptions{Filter: &filter, Top: new(int32(min(limit, maxPage)))})
	var rows []persistence.Row
	// A page may be short or empty and still not be the last.
	for len(rows) < limit && pages.More() {
		page, err := pages.NextPage(ctx)
		if isTableMissing(err) {
			return nil, nil
		}
		if err != nil {
			return nil, explain("list", p, err)
		}
		for _, entity := range page.Entities[:min(len(page.Entities), limit-len(rows))] {
			row, err := decode(entity)
			if err != nil {
				return nil, explain("list", p, err)
			}
			rows = append(rows, row)
		}
	}
	return rows, nil
}

func (s *store) IsDistributed() bool { return true }

func (s *store) Close() error {
	s.account.Close()
	return nil
}

func quote(s string) string { return "'" + strings.ReplaceAll(s, "'", "''") + "'" }

func explain(action string, p persistence.Partition, err error) error {
	if err == nil {
		return nil
	}
	return azure.Explain(fmt.Sprintf("%s table %q", action, p.Table), err)
}

func isTableMissing(err error) bool {
	code := azure.Code(err)
	return code == "TableNotFound" || code == "TableBeingDeleted"
}

// isRowMissing goes by the code: a bare 404 comes from some other server.
func isRowMissing(err error) bool {
	code := azure.Code(err)
	return code == "ResourceNotFound" || code == "EntityNotFound"
}
