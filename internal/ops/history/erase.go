package history

import (
	"context"
	"slices"
	"strings"

	"github.com/sagabus/sagabus/internal/driver/backoff"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// Erase deletes the records of a saga's key, and those of the handlers that got its
// sends, directly or through others. The records of other sagas stay. It is
// safe to repeat after an error.
func Erase(ctx context.Context, b *storage.Backend, service, saga, instance string) error {
	backoff.Sleep(ctx, 4*linger) // for the records of runs that have only just ended
	from, to := ledger.Under(instancePrefix(service, saga, instance))
	var last string
	for index, err := range ledger.Scan(ctx, ledger.All(b, owner), from, to, ledger.PageSize) {
		if err != nil {
			return err
		}
		key := string(index.Payload)
		if conversation := key[:max(strings.LastIndex(key, ":"), 0)]; conversation != last {
			last = conversation
			isOwn := func(r Record) bool { return r.Service == service && r.Saga.Name == saga && r.Saga.Instance == instance }
			if err := eraseFrom(ctx, *index.Shard, conversation, isOwn); err != nil {
				return err
			}
		}
		if err := index.Shard.Remove(ctx, index.Key); err != nil {
			return err
		}
	}
	return nil
}

// eraseFrom deletes a saga's part of one conversation, the latest record first, so that
// what is left after an error still leads to the rest.
func eraseFrom(ctx context.Context, shard ledger.Shard, conversation string, isOwn func(Record) bool) error {
	type stored struct {
		Record
		key string
	}
	var records []stored
	from, to := ledger.Under(conversation)
	for row, err := range ledger.Scan(ctx, []ledger.Shard{shard}, from, to, ledger.PageSize) {
		var r Record
		if err == nil {
			err = row.Decode(&r)
		}
		if err != nil {
			return err
		}
		r.Message.Body, r.Saga.Data, r.Logs = Content{}, Content{}, nil
		records = append(records, stored{r, row.Key})
	}
	// Clocks differ, so the order of the rows need not be that of the causes.
	runsOf := map[string][]stored{}
	var doomed []stored
	for _, r := range records {
		if isOwn(r.Record) {
			doomed = append(doomed, r)
		} else if r.Saga.Name == "" {
			runsOf[r.Message.ID] = append(runsOf[r.Message.ID], r)
		}
	}
	for n := 0; n < len(doomed); n++ {
		for _, s := range doomed[n].Sends {
			doomed = append(doomed, runsOf[s.ID]...)
			delete(runsOf, s.ID)
		}
	}
	for _, r := range slices.Backward(doomed) {
		for _, key := range []string{ledger.Key(servicePrefix(r.Service), r.ID), r.key} {
			if err := shard.Remove(ctx, key); err != nil {
				return err
			}
		}
	}
	return nil
}
