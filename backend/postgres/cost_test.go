package postgres_test

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/persistence"
	pgtest "github.com/sagabus/sagabus/test/testserver/postgres"
	"github.com/sagabus/sagabus/transport"
)

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func TestCosts(t *testing.T) {
	part := persistence.Partition{Table: "table", Name: "part"}
	onOneServer(t, map[string]func(*testing.T, string){
		"concurrent callers share commits, and one's bad message fails no other": func(t *testing.T, url string) {
			const callers = 64
			q := openQueues(t, url)
			gate := begin(t, url)
			exec(t, gate, `LOCK sagabus.messages`)
			var started, sends sync.WaitGroup
			started.Add(callers + 1)
			for i := range callers + 1 {
				sends.Go(func() {
					m := transport.Message{Queue: "work"}
					if i == callers {
						m.Queue = "no\x00text"
					}
					started.Done()
					if err := q.Send(t.Context(), []transport.Message{m}); (err != nil) != (i == callers) {
						t.Errorf("caller %d got %v", i, err)
					}
				})
			}
			started.Wait()
			awaitValue(t, url, `SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`, "1")
			must(t, gate.Rollback(t.Context()))
			sends.Wait()
			expectValue(t, url, `SELECT count(*) = 64 AND count(DISTINCT xmin::text) <= 16 FROM sagabus.messages`, "t")
		},

		"processes that write the same rows in any order all succeed": func(t *testing.T, url string) {
			var writers sync.WaitGroup
			for seed := range uint64(4) {
				store, random := openStore(t, apart(url)), rand.New(rand.NewPCG(seed, 0))
				writers.Go(func() {
					for round := range 50 {
						var ops []persistence.Op
						for _, key := range random.Perm(8) { // half of the rows are new in each round
							ops = append(ops, persistence.Op{Action: persistence.Put, Key: fmt.Sprint(key + 4*round)})
						}
						if _, err := store.Write(t.Context(), part, ops); err != nil {
							t.Error(err)
						}
					}
					must(t, store.Close())
				})
			}
			writers.Wait()
			awaitValue(t, url, `SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name LIKE 'process%'`, "0")
			expectValue(t, url, `SELECT deadlocks FROM pg_stat_database WHERE datname = current_database()`, "0")
		},

		"plans made for empty tables read little of full ones, and a lease touches no index": func(t *testing.T, url string) {
			url += "&pool_max_conns=1"
			q, store := openQueues(t, url), openStore(t, url)
			r, err := q.Listen(t.Context(), "work", transport.ListenOptions{Lease: time.Minute})
			must(t, err)
			defer r.Close()
			direct := url[:len(url)-len("&pool_max_conns=1")]
			pgtest.Do(t, direct, `ALTER TABLE sagabus.messages SET (autovacuum_enabled = off); ALTER TABLE sagabus.records SET (autovacuum_enabled = off)`)
			pgtest.Do(t, direct, `VACUUM ANALYZE`)
			useAll := func() {
				must(t, q.Send(t.Context(), []transport.Message{{Queue: "work"}, {Queue: "work"}}))
				got, err := r.Receive(t.Context(), 2, time.Minute)
				must(t, err)
				_, err = got[0].Lease.Renew(t.Context())
				must(t, err)
				must(t, got[0].Lease.Ack(t.Context()))
				must(t, got[1].Lease.Requeue(t.Context(), nil, time.Hour))
				for _, action := range []persistence.Action{persistence.Insert, persistence.Put, persistence.Delete} {
					_, _ = store.Get(t.Context(), part, "key")
					_, err = store.List(t.Context(), part, "-", "~", 2)
					must(t, err)
					_, err = store.Write(t.Context(), part, []persistence.Op{{Action: action, Key: "key"}})
					must(t, err)
				}
			}
			useAll()
			pgtest.Do(t, direct, `INSERT INTO sagabus.messages (queue, due_at, body) SELECT 'work', clock_timestamp(), '' FROM generate_series(1, 20000);
				INSERT INTO sagabus.records SELECT 1, ('table/part/' || n)::bytea, '' FROM generate_series(1, 20000) n`)
			useAll()
			must(t, q.Close())
			must(t, store.Close())
			const stats = ` FROM pg_stat_user_tables WHERE relname IN ('messages', 'records')`
			awaitValue(t, direct, `SELECT sum(n_tup_del)`+stats, "4") // a session reports when it ends
			expectValue(t, direct, `SELECT sum(seq_tup_read + idx_tup_fetch) < 100`+stats, "t")
			expectValue(t, direct, `SELECT n_tup_upd - n_tup_hot_upd`+stats+` AND relname = 'messages'`, "2") // the requeues
		},

		"a blob streams both ways, holds no connection meanwhile, and leaves nothing behind": func(t *testing.T, url string) {
			const size = 20 << 20
			store, key := openBlobs(t, url+"&pool_max_conns=1"), claimcheck.Key{Container: "container", Name: "large"}
			atTheEnd := readerFunc(func([]byte) (int, error) {
				expectValue(t, url, `SELECT sum(length(data)) FROM sagabus.chunks`, fmt.Sprint(size))
				must(t, store.Delete(t.Context(), claimcheck.Key{Container: "container", Name: "other"}))
				return 0, io.EOF
			})
			must(t, store.Put(t.Context(), key, io.MultiReader(bytes.NewReader(make([]byte, size)), atTheEnd)))
			r, err := store.Open(t.Context(), key)
			must(t, err)
			must(t, store.Delete(t.Context(), key))
			if n, err := io.Copy(io.Discard, r); err == nil || n > 1<<20 {
				t.Errorf("%d bytes were read ahead, %v", n, err)
			}
			expectValue(t, url, `SELECT (SELECT count(*) FROM sagabus.chunks) + count(*) FROM sagabus.blobs`, "0")
		},

		"the chunks of an abandoned upload are removed": func(t *testing.T, url string) {
			store := openBlobs(t, url)
			pgtest.Do(t, url, `SELECT sagabus.add_chunk(1, 0, 'x', NULL); UPDATE sagabus.blobs SET discard_at = now() - interval '1 second'`)
			must(t, store.Delete(t.Context(), claimcheck.Key{Container: "container", Name: "other"}))
			expectValue(t, url, `SELECT count(*) FROM sagabus.chunks`, "0")
			_, err := pgtest.Try(url, `SELECT sagabus.add_chunk(1, 1, 'x', 'container/late')`)
			expectError(t, err, "put the blob again")
		},

		"a long queue is deleted whole": func(t *testing.T, url string) {
			q := openQueues(t, url)
			must(t, q.Send(t.Context(), []transport.Message{{Queue: "work"}, {Queue: "work-2"}}))
			pgtest.Do(t, url, `INSERT INTO sagabus.messages (queue, due_at, body) SELECT 'work', now(), '' FROM generate_series(1, 20001)`)
			must(t, q.Delete(t.Context(), "work"))
			expectValue(t, url, `SELECT string_agg(queue, ' ') FROM sagabus.messages`, "work-2")
		},
	})
}
