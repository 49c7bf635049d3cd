package azuretable

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/data/aztables"

	"github.com/sagabus/sagabus/internal/driver/azure"
	"github.com/sagabus/sagabus/persistence"
)

// The SDK does not escape keys inside a transaction.
var validKey = regexp.MustCompile(`^[A-Za-z0-9_.:;~-]+$`)

func (s *store) Write(ctx context.Context, p persistence.Partition, ops []persistence.Op) ([]persistence.Version, error) {
	if len(ops) == 0 {
		return nil, nil
	}
	actions, err := plan(p.Name, ops)
	if err != nil {
		return nil, explain("write to", p, err)
	}
	table := s.service.NewClient(p.Table)
	var versions []persistence.Version
	err = s.account.Use(ctx, azure.Resource{
		Kind: "table", Name: p.Table, IsMissing: isTableMissing,
		Create: func(ctx context.Context) error {
			_, err := table.CreateTable(ctx, nil)
			return err
		},
	}, func() (err error) {
		failed := 0
		if len(ops) == 1 {
			var etag azcore.ETag
			etag, err = writeOne(ctx, table, p.Name, ops[0].Key, actions[0])
			versions = []persistence.Version{persistence.Version(etag)}
		} else {
			versions, failed, err = transact(ctx, table, actions)
		}
		return classify(err, failed, ops)
	})
	if conflict, ok := errors.AsType[*persistence.ConflictError](err); ok {
		return nil, conflict
	}
	if err != nil {
		return nil, explain("write to", p, err)
	}
	return versions, nil
}

func plan(partition string, ops []persistence.Op) ([]aztables.TransactionAction, error) {
	if len(ops) > persistence.MaxOps {
		return nil, fmt.Errorf("%d operations in one write, and the limit is %d", len(ops), persistence.MaxOps)
	}
	actions := make([]aztables.TransactionAction, len(ops))
	for i, op := range ops {
		for _, key := range []string{partition, op.Key} {
			if len(key) > persistence.MaxKeyBytes || !validKey.MatchString(key) {
				return nil, fmt.Errorf("the key %.60q is not 1 to %d letters, digits and -_.:;~", key, persistence.MaxKeyBytes)
			}
		}
		entity, err := encode(partition, op)
		if err != nil {
			return nil, err
		}
		a := aztables.TransactionAction{Entity: entity}
		switch op.Action {
		case persistence.Insert:
			a.ActionType = aztables.TransactionTypeAdd
		case persistence.Update:
			a.ActionType = aztables.TransactionTypeUpdateReplace
		case persistence.Put:
			a.ActionType = aztables.TransactionTypeInsertReplace
		case persistence.Delete:
			a.ActionType = aztables.TransactionTypeDelete
		default:
			return nil, fmt.Errorf("unknown action %d", op.Action)
		}
		if op.Action == persistence.Update || op.Action == persistence.Delete && op.Version != "" {
			// No row has such a version, and the service reads "" and "*" as any.
			if !strings.HasPrefix(string(op.Version), `W/"`) {
				return nil, &persistence.ConflictError{Index: i}
			}
			a.IfMatch = new(azcore.ETag(op.Version))
		}
		actions[i] = a
	}
	return actions, nil
}

func writeOne(ctx context.Context, table *aztables.Client, partition, key string, a aztables.TransactionAction) (azcore.ETag, error) {
	switch a.ActionType {
	case aztables.TransactionTypeAdd:
		noEcho := policy.WithHTTPHeader(ctx, http.Header{"Prefer": {"return-no-content"}})
		added, err := table.AddEntity(noEcho, a.Entity, nil)
		return added.ETag, err
	case aztables.TransactionTypeUpdateReplace:
		updated, err := table.UpdateEntity(ctx, a.Entity, &aztables.UpdateEntityOptions{IfMatch: a.IfMatch, UpdateMode: aztables.UpdateModeReplace})
		return updated.ETag, err
	case aztables.TransactionTypeInsertReplace:
		put, err := table.UpsertEntity(ctx, a.Entity, &aztables.UpsertEntityOptions{UpdateMode: aztables.UpdateModeReplace})
		return put.ETag, err
	default:
		_, err := table.DeleteEntity(ctx, partition, key, &aztables.DeleteEntityOptions{IfMatch: a.IfMatch})
		return "", err
	}
}

// classify turns the refusal of the operation at index failed into a conflict,
// if its condition was the cause.
func classify(err error, failed int, ops []persistence.Op) error {
	if err == nil || failed < 0 || failed >= len(ops) {
		return err
	}
	status, code := azure.Answer(err)
	needsRow := ops[failed].Action == persistence.Update || ops[failed].Action == persistence.Delete
	switch {
	case isRowMissing(err) && !needsRow:
		// An insert can miss nothing but its table.
		return &azcore.ResponseError{StatusCode: status, ErrorCode: "TableNotFound"}
	case isRowMissing(err), code == "EntityAlreadyExists", status == http.StatusPreconditionFailed:
		return &persistence.ConflictError{Index: failed}
	}
	return err
}
