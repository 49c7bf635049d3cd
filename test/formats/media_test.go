package formats

import (
	"database/sql"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/data/aztables"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azqueue/v2"
	"github.com/redis/go-redis/v9"

	"github.com/sagabus/sagabus/internal/driver/azure"
	"github.com/sagabus/sagabus/internal/driver/drivers"
	"github.com/sagabus/sagabus/test/internal/rig"
)

// media reach each server with its own client and not through our drivers,
// whose encodings are part of the format. The brokers hold bare envelopes.
var media = map[string]struct {
	capture func(*rig.Rig) []byte
	restore func(*rig.Rig, []byte)
}{
	"sqlite":   {captureFile, restoreFile},
	"postgres": {captureSchema, restoreSchema},
	"redis":    {captureKeys, restoreKeys},
	"azure":    {captureAccount, restoreAccount},
}

func captureFile(r *rig.Rig) []byte {
	db, err := sql.Open("sqlite", strings.TrimPrefix(r.URL, "sqlite:"))
	r.Must(err)
	defer db.Close()
	path := filepath.Join(r.TempDir(), "copy.db")
	_, err = db.Exec("VACUUM INTO ?", path)
	r.Must(err)
	content, err := os.ReadFile(path)
	r.Must(err)
	return content
}

func restoreFile(r *rig.Rig, content []byte) {
	r.Must(os.WriteFile(strings.TrimPrefix(r.URL, "sqlite:"), content, 0o600))
}

func redisClient(r *rig.Rig) *redis.Client {
	options, err := redis.ParseURL(r.URL)
	r.Must(err)
	client := redis.NewClient(options)
	r.Cleanup(func() { r.Must(client.Close()) })
	return client
}

func captureKeys(r *rig.Rig) []byte {
	client, dumps := redisClient(r), map[string][]byte{}
	keys, err := client.Keys(r.Context(), "*").Result()
	r.Must(err)
	for _, key := range keys {
		dumps[key], err = client.Dump(r.Context(), key).Bytes()
		r.Must(err)
	}
	content, err := json.MarshalIndent(dumps, "", "\t")
	r.Must(err)
	return content
}

func restoreKeys(r *rig.Rig, content []byte) {
	var dumps map[string][]byte
	r.Must(json.Unmarshal(content, &dumps))
	client := redisClient(r)
	for key, dump := range dumps {
		r.Must(client.Restore(r.Context(), key, 0, string(dump)).Err())
	}
}

// The names under the fixtures' prefix.
const table, container = "keptsagabus", "kept-sagabus"

type account struct {
	Queues   map[string][]string
	Entities []map[string]json.RawMessage
	Blobs    map[string][]byte
}

func azureClients(r *rig.Rig) (*azqueue.ServiceClient, *aztables.Client, *azblob.Client) {
	a, err := azure.Open(r.URL, drivers.Settings{})
	r.Must(err)
	r.Cleanup(a.Close)
	queues, err := a.Queues()
	r.Must(err)
	tables, err := a.Tables()
	r.Must(err)
	blobs, err := a.Blobs()
	r.Must(err)
	return queues, tables.NewClient(table), blobs
}

func captureAccount(r *rig.Rig) []byte {
	ctx, a := r.Context(), account{Queues: map[string][]string{}, Blobs: map[string][]byte{}}
	queues, rows, blobs := azureClients(r)
	for pages := queues.NewListQueuesPager(nil); pages.More(); {
		page, err := pages.NextPage(ctx)
		r.Must(err)
		for _, queue := range page.Queues {
			name := *queue.Name
			depth := r.Depth(strings.TrimPrefix(name, r.Prefix+"-"))
			r.Eventually("every message of "+name+" to be visible", func() bool {
				head, err := queues.NewQueueClient(name).PeekMessages(ctx, &azqueue.PeekMessagesOptions{NumberOfMessages: new(int32(32))})
				r.Must(err)
				a.Queues[name] = nil
				for _, m := range head.Messages {
					a.Queues[name] = append(a.Queues[name], *m.MessageText)
				}
				return len(head.Messages) == depth
			})
		}
	}
	for pages := rows.NewListEntitiesPager(nil); pages.More(); {
		page, err := pages.NextPage(ctx)
		r.Must(err)
		for _, raw := range page.Entities {
			var entity map[string]json.RawMessage
			r.Must(json.Unmarshal(raw, &entity))
			delete(entity, "odata.etag")
			delete(entity, "Timestamp")
			a.Entities = append(a.Entities, entity)
		}
	}
	live, consumed := r.Blobs()
	for _, name := range append(live, consumed...) {
		download, err := blobs.DownloadStream(ctx, container, name, nil)
		r.Must(err)
		a.Blobs[name], err = io.ReadAll(download.Body)
		r.Must(errors.Join(err, download.Body.Close()))
	}
	content, err := json.MarshalIndent(a, "", "\t")
	r.Must(err)
	return content
}

func restoreAccount(r *rig.Rig, content []byte) {
	var a account
	r.Must(json.Unmarshal(content, &a))
	ctx := r.Context()
	queues, rows, blobs := azureClients(r)
	for name, texts := range a.Queues {
		_, err := queues.CreateQueue(ctx, name, nil)
		r.Must(err)
		for _, text := range texts {
			_, err := queues.NewQueueClient(name).EnqueueMessage(ctx, text, &azqueue.EnqueueMessageOptions{TimeToLive: new(int32(-1))})
			r.Must(err)
		}
	}
	_, err := rows.CreateTable(ctx, nil)
	r.Must(err)
	for _, entity := range a.Entities {
		raw, err := json.Marshal(entity)
		r.Must(err)
		_, err = rows.AddEntity(ctx, raw, nil)
		r.Must(err)
	}
	_, err = blobs.CreateContainer(ctx, container, nil)
	r.Must(err)
	for name, blob := range a.Blobs {
		_, err := blobs.UploadBuffer(ctx, container, name, blob, nil)
		r.Must(err)
	}
}
