package azureguard_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/data/aztables"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azqueue/v2"

	"github.com/sagabus/sagabus/internal/driver/azure"
	"github.com/sagabus/sagabus/internal/driver/drivers"
	"github.com/sagabus/sagabus/test/testserver/azureguard"
)

func entity(partition, row string, properties, length int) []byte {
	text := fmt.Sprintf(`{"PartitionKey":%q,"RowKey":%q`, partition, row)
	for i := range properties {
		text += fmt.Sprintf(`,"P%d":%q`, i, strings.Repeat("x", length))
	}
	return []byte(text + "}")
}

func TestWhatAzureRefusesIsRefusedAndRecorded(t *testing.T) {
	g, ctx := azureguard.Start(t), t.Context()
	account, err := azure.Open(g.URL, drivers.Settings{})
	if err != nil {
		t.Fatal(err)
	}
	defer account.Close()
	queues, _ := account.Queues()
	tables, _ := account.Tables()
	blobs, _ := account.Blobs()
	queue, table := queues.NewQueueClient("limits"), tables.NewClient("limits")

	refused := func(want string) func(any, error) {
		return func(_ any, err error) {
			t.Helper()
			status, _ := azure.Answer(err)
			if got := g.TakeViolations(); status != http.StatusBadRequest || len(got) != 1 || !strings.Contains(got[0], want) {
				t.Errorf("status %d and violations %q; want 400 and %q", status, got, want)
			}
		}
	}
	inserts := func(n int, entity func(row string) []byte) (actions []aztables.TransactionAction) {
		for i := range n {
			actions = append(actions, aztables.TransactionAction{ActionType: aztables.TransactionTypeAdd, Entity: entity(fmt.Sprint(i))})
		}
		return actions
	}
	refused("table name")(tables.CreateTable(ctx, "a-b", nil))
	refused("253 properties")(table.AddEntity(ctx, entity("p", "r", 253, 1), nil))
	refused("a property of")(table.AddEntity(ctx, entity("p", "r", 1, 32769), nil))
	refused("an entity of")(table.UpsertEntity(ctx, entity("p", "r", 17, 32768), nil))
	refused("property name")(table.AddEntity(ctx, []byte(`{"PartitionKey":"p","RowKey":"r","a-b":1}`), nil))
	refused("forbidden")(table.GetEntity(ctx, "p", "a#b", nil))
	refused("too long")(table.AddEntity(ctx, entity(strings.Repeat("p", 513), "r", 0, 0), nil))
	refused("$top")(table.NewListEntitiesPager(&aztables.ListEntitiesOptions{Top: new(int32(1001))}).NextPage(ctx))
	refused("101 operations")(table.SubmitTransaction(ctx, inserts(101, func(i string) []byte { return entity("p", i, 0, 0) }), nil))
	refused("across partitions")(table.SubmitTransaction(ctx, inserts(2, func(i string) []byte { return entity(i, i, 0, 0) }), nil))
	refused("twice")(table.SubmitTransaction(ctx, inserts(2, func(string) []byte { return entity("p", "r", 0, 0) }), nil))
	refused("bytes")(table.SubmitTransaction(ctx, inserts(10, func(i string) []byte { return entity("p", i, 15, 30000) }), nil))
	refused("the name")(queues.CreateQueue(ctx, "a--b", nil))
	refused("65537 bytes")(queue.EnqueueMessage(ctx, strings.Repeat("x", 65537), nil))
	refused("visibilitytimeout")(queue.EnqueueMessage(ctx, "x", &azqueue.EnqueueMessageOptions{VisibilityTimeout: new(int32(604801))}))
	refused("numofmessages")(queue.DequeueMessages(ctx, &azqueue.DequeueMessagesOptions{NumberOfMessages: new(int32(33))}))
	refused("blob name")(blobs.UploadBuffer(ctx, "limits", strings.Repeat("x", 1025), nil, nil))
}

func TestRandomFaultsFollowTheirSeedAndSpareTheResponsesOfReads(t *testing.T) {
	draw := func(seed uint64, kind azureguard.Kind) (faults []azureguard.Fault) {
		choose := azureguard.Random(seed, azureguard.Rates{DropRequest: 0.1, Throttle: 0.1, DropResponse: 0.1})
		for range 200 {
			faults = append(faults, choose(azureguard.Request{Kind: kind}))
		}
		return faults
	}
	writes := draw(1, azureguard.Send)
	if !slices.Equal(writes, draw(1, azureguard.Send)) || slices.Equal(writes, draw(2, azureguard.Send)) {
		t.Error("the faults do not depend on the seed alone")
	}
	if kinds := slices.Compact(slices.Sorted(slices.Values(writes))); len(kinds) != 4 {
		t.Errorf("writes met only %v", kinds)
	}
	if slices.Contains(draw(1, azureguard.TableGet), azureguard.DropResponse) {
		t.Error("a read lost its response")
	}
}
