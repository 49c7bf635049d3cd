package hosting

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/data/aztables"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azqueue/v2"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/driver/azure"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/test/internal/rig"
)

type auditor struct {
	prefix string
	queues *azqueue.ServiceClient
	tables *aztables.ServiceClient
	blobs  *azblob.Client
}

func (a *auditor) Handle(ctx context.Context, _ *bus.Bus, _ step) error {
	if _, err := a.tables.CreateTable(ctx, a.prefix+"audit", nil); err != nil {
		return err
	}
	note := make([]byte, len("found"))
	if _, err := a.blobs.DownloadBuffer(ctx, a.prefix+"-notes", "first", note, nil); err != nil {
		return err
	}
	queue := a.queues.NewQueueClient(a.prefix + "-audit")
	if _, err := queue.Create(ctx, nil); err != nil {
		return err
	}
	_, err := queue.EnqueueMessage(ctx, string(note), nil)
	return err
}

func audit(r *rig.Rig) error {
	c := r.Container("auditor")
	defer r.Stop(c)
	c.Provide(func(q *azqueue.ServiceClient, t *aztables.ServiceClient, b *azblob.Client) *auditor {
		return &auditor{r.Prefix, q, t, b}
	})
	handlers.Inject[*auditor](c)
	return c.Invoke(r.Context(), step{})
}

func injectsClients(r *rig.Rig) {
	r.Must(r.Backend().PutBlob(r.Context(), "notes/first", strings.NewReader("found")))
	r.Must(audit(r))
	rig.Equal(r, "message", string(r.Take("audit", 1)[0]), "found")
}

// outlivesExpiry sends as other programs do, with the default life of 7 days.
func outlivesExpiry(r *rig.Rig) {
	c := r.Container("expiring")
	handlers.AcceptPlain[string](c)
	var expiries rig.List[time.Time]
	handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, _ string) error {
		if expiries.Add(b.Message().ExpiresAt) == 1 {
			return errors.New("not yet")
		}
		return nil
	})
	r.Start(c)
	queues, err := azure.AccountOf(seam.Open(r.Backend()).Transport).Queues()
	r.Must(err)
	_, err = queues.NewQueueClient(r.Prefix+"-expiring").EnqueueMessage(r.Context(), "hello", nil)
	r.Must(err)
	if got := expiries.Await(r, 2); time.Until(got[0]).Round(24*time.Hour) != 7*24*time.Hour || !got[1].IsZero() {
		r.Errorf("the two runs saw the expiries %v", got)
	}
	r.Drain("expiring", c)
	rig.Equal(r, "runs", len(expiries.All()), 2)
}

func TestAzureClientsNeedAzure(t *testing.T) {
	r := rig.On(t, "memory")
	r.Contains(fmt.Sprint(audit(r)), "not on Azure Storage")
}
