package sqlite_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"

	"github.com/sagabus/sagabus/internal/driver/drivers"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/persistence/persistencetest"
	_ "github.com/sagabus/sagabus/persistence/sqlite"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func open(t testing.TB, folder string) persistence.Store {
	t.Helper()
	store, err := drivers.Find[persistence.Store]("sqlite")(t.Context(), "sqlite:"+filepath.Join(folder, "bus.db"), persistence.Settings{})
	if err != nil {
		t.Fatal(err)
	}
	return store
}

func TestConformance(t *testing.T) {
	folder := t.TempDir()
	persistencetest.Run(t, func(t *testing.T) persistence.Store { return open(t, folder) })
}

func TestAMalformedWriteLeavesNothing(t *testing.T) {
	store, part := open(t, t.TempDir()), persistence.Partition{Table: "sagas", Name: "0"}
	defer store.Close()
	for _, ops := range [][]persistence.Op{{{Key: "a"}, {Key: "a"}}, {{Key: "a"}, {Key: "b", Action: 99}}} {
		_, writing := store.Write(t.Context(), part, ops)
		if _, err := store.Get(t.Context(), part, "a"); writing == nil || !errors.Is(err, persistence.ErrNotFound) {
			t.Errorf("the write gave %v, and the read %v", writing, err)
		}
	}
}

// BenchmarkStep reads, locks and commits, as a saga step does.
func BenchmarkStep(b *testing.B) {
	store := open(b, b.TempDir())
	defer store.Close()
	value := make([]byte, 256)
	step := func(n int64) error {
		part := persistence.Partition{Table: "sagas", Name: fmt.Sprint(n % 16)}
		key := fmt.Sprint("s:order:", n)
		if _, err := store.Get(b.Context(), part, key); !errors.Is(err, persistence.ErrNotFound) {
			return fmt.Errorf("want a missing row: %w", err)
		}
		locked, err := store.Write(b.Context(), part, []persistence.Op{{Action: persistence.Insert, Key: key, Volatile: true}})
		if err != nil {
			return err
		}
		_, err = store.Write(b.Context(), part, []persistence.Op{
			{Action: persistence.Update, Key: key, Value: value, Version: locked[0]},
			{Action: persistence.Insert, Key: key + ":mark", Value: value},
		})
		return err
	}
	var started atomic.Int64
	var workers sync.WaitGroup
	b.ResetTimer()
	for range 64 {
		workers.Go(func() {
			for n := started.Add(1); n <= int64(b.N); n = started.Add(1) {
				if err := step(n); err != nil {
					b.Error(err)
				}
			}
		})
	}
	workers.Wait()
	b.StopTimer()
}
