package redis_test

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/persistence/persistencetest"
	"github.com/sagabus/sagabus/persistence/redis"
	server "github.com/sagabus/sagabus/test/testserver/redis"
)

func TestMain(m *testing.M) {
	// After an outage, the client's probe can outlive Close by a second.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"))
}

var partition = persistence.Partition{Table: "sagas", Name: "one"}

func open(t *testing.T, url string) persistence.Store {
	t.Helper()
	s, err := redis.Open(t.Context(), url, persistence.Settings{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return s
}

func put(key, value string) persistence.Op {
	return persistence.Op{Action: persistence.Put, Key: key, Value: []byte(value)}
}

func write(t *testing.T, s persistence.Store, ops ...persistence.Op) persistence.Version {
	t.Helper()
	versions, err := s.Write(t.Context(), partition, ops)
	if err != nil {
		t.Fatal(err)
	}
	return versions[0]
}

func wantRows(t *testing.T, s persistence.Store, want string) {
	t.Helper()
	rows, err := s.List(t.Context(), partition, "-", "~", 10)
	var got []string
	for _, row := range rows {
		got = append(got, row.Key+"="+string(row.Value))
	}
	if err != nil || strings.Join(got, " ") != want {
		t.Errorf("got %v, %v; want %s", got, err, want)
	}
}

func TestConformance(t *testing.T) {
	t.Parallel()
	server.ForEachSetup(t, func(t *testing.T, url string) {
		persistencetest.Run(t, func(t *testing.T) persistence.Store { return open(t, url) })
	})
}

func TestAWriteWhoseAnswerIsLostSucceedsOnce(t *testing.T) {
	t.Parallel()
	s := server.Start(t)
	proxy := s.StartProxy()
	store, rival := open(t, proxy.URL), open(t, s.URL)
	proxy.LoseNextAnswer(func() {
		if _, err := rival.Write(t.Context(), partition, []persistence.Op{put("state", "later")}); err != nil {
			t.Error(err)
		}
	})
	version := write(t, store, put("state", "first"), persistence.Op{Action: persistence.Insert, Key: "mark"})
	wantRows(t, store, "mark= state=later")
	if row, err := store.Get(t.Context(), partition, "mark"); row.Version != version {
		t.Errorf("stored version %q, %v; the write returned %q", row.Version, err, version)
	}
}

func TestVersionsDoNotRepeatAfterTheServerLostItsData(t *testing.T) {
	t.Parallel()
	s := server.Start(t)
	store := open(t, s.URL)
	stale := write(t, store, put("a", "1"))
	s.Do("FLUSHALL")
	write(t, store, put("a", "1"))
	_, err := store.Write(t.Context(), partition, []persistence.Op{{Action: persistence.Update, Key: "a", Version: stale}})
	if _, ok := errors.AsType[*persistence.ConflictError](err); !ok {
		t.Errorf("got %v, want a conflict", err)
	}
}

func TestListingEvictedRowsNamesTheCause(t *testing.T) {
	t.Parallel()
	s := server.Start(t)
	store := open(t, s.URL)
	for _, evicted := range []string{"sagabus:v1:rows:{sagas/one}", "sagabus:v1:rows:{sagas/one}:index"} {
		s.Do("FLUSHALL")
		write(t, store, put("a", "1"))
		s.Do("DEL", evicted)
		if _, err := store.List(t.Context(), partition, "-", "~", 10); err == nil || !strings.Contains(err.Error(), "noeviction") {
			t.Errorf("without %s: got %v, want advice on eviction", evicted, err)
		}
	}
}

func TestAFullServerTakesOnlyWritesThatStoreNothing(t *testing.T) {
	t.Parallel()
	s := server.Start(t)
	store := open(t, s.URL)
	write(t, store, put("a", "1"), put("b", "1"))
	s.Do("CONFIG", "SET", "maxmemory", 1)
	remove := persistence.Op{Action: persistence.Delete, Key: "a"}
	for _, ops := range [][]persistence.Op{{put("b", "2")}, {put("c", "2")}, {remove, put("b", "2")}} {
		if _, err := store.Write(t.Context(), partition, ops); err == nil {
			t.Errorf("%v was stored", ops)
		}
	}
	for _, ops := range [][]persistence.Op{{}, {remove}} {
		if _, err := store.Write(t.Context(), partition, ops); err != nil {
			t.Errorf("%v: %v", ops, err)
		}
	}
	wantRows(t, store, "b=1")
}

func TestARefusedWriteChangesNothing(t *testing.T) {
	t.Parallel()
	refusals := [][]any{{"CONFIG", "SET", "maxmemory", 1}}
	for _, command := range []string{"-hmget", "-hset", "-hdel", "-zadd", "-zrem", "-time"} {
		refusals = append(refusals, []any{"ACL", "SETUSER", "sagabus", command})
	}
	for _, refusal := range refusals {
		s := server.StartRestricted(t)
		store := open(t, s.URL)
		write(t, store, put("a", "1"), put("b", "1"))
		s.Do(refusal...)
		ops := []persistence.Op{{Action: persistence.Delete, Key: "a"}, put("b", "2"), put("c", "2")}
		if _, err := store.Write(t.Context(), partition, ops); err == nil {
			t.Errorf("the write succeeded after %v", refusal)
		}
		wantRows(t, store, "a=1 b=1")
	}
}

func TestKillingTheServerUnderLoadKeepsEveryConfirmedWriteWhole(t *testing.T) {
	t.Parallel()
	s := server.Start(t)
	store := open(t, s.URL)
	var confirmed [200]bool
	var writers sync.WaitGroup
	for writer := range 4 {
		writers.Go(func() {
			for i := writer; i < len(confirmed); i += 4 {
				if i%68 == 30 {
					s.Restart()
				}
				_, err := store.Write(t.Context(), partition, []persistence.Op{put(fmt.Sprint(i, ":a"), ""), put(fmt.Sprint(i, ":b"), "")})
				confirmed[i] = err == nil
			}
		})
	}
	writers.Wait()
	store = open(t, s.URL)
	if !confirmed[2] {
		t.Error("no write was confirmed before the first kill")
	}
	for i, ok := range confirmed {
		rows, err := store.List(t.Context(), partition, strconv.Itoa(i)+":", strconv.Itoa(i)+";", 2)
		if err != nil || len(rows) == 1 || ok && len(rows) != 2 {
			t.Errorf("write %d (confirmed: %t) left %d of 2 rows, %v", i, ok, len(rows), err)
		}
	}
}
