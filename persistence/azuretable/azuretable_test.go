package azuretable_test

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/data/aztables"

	"github.com/sagabus/sagabus/internal/driver/azure"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/test/testserver/azureguard"
	"github.com/sagabus/sagabus/test/testserver/azurite"
)

// fixture is a table with the one row "first", behind a guard of its own.
type fixture struct {
	*testing.T
	guard *azureguard.Guard
	store persistence.Store
	part  persistence.Partition
	first persistence.Version
	sdk   *aztables.Client
}

func TestTables(t *testing.T) {
	t.Parallel()
	server := azurite.Start(t)
	for name, check := range checks {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := &fixture{T: t, guard: azureguard.Before(t, server), part: persistence.Partition{Table: "t" + strings.ToLower(rand.Text()), Name: "p"}}
			f.store = open(t, f.guard.URL, persistence.Settings{})
			versions, err := f.write(persistence.Op{Key: "first"})
			must(t, err)
			f.first = versions[0]
			account, err := azure.Open(server.URL, persistence.Settings{})
			must(t, err)
			t.Cleanup(account.Close)
			service, err := account.Tables()
			must(t, err)
			f.sdk = service.NewClient(f.part.Table)
			f.guard.TakeCounts()
			check(f)
		})
	}
}

func (f *fixture) write(ops ...persistence.Op) ([]persistence.Version, error) {
	return f.store.Write(f.Context(), f.part, ops)
}

func (f *fixture) get(key string) persistence.Row {
	f.Helper()
	row, err := f.store.Get(f.Context(), f.part, key)
	must(f.T, err)
	return row
}

func (f *fixture) wantConflict(index int, ops ...persistence.Op) {
	f.Helper()
	_, err := f.write(ops...)
	if conflict, ok := errors.AsType[*persistence.ConflictError](err); !ok || conflict.Index != index {
		f.Errorf("got %v; want a conflict at %d", err, index)
	}
}

var checks = map[string]func(*fixture){
	"each call is one request": func(f *fixture) {
		versions, err := f.write(persistence.Op{Action: persistence.Update, Key: "first", Version: f.get("first").Version})
		must(f.T, err)
		_, err = f.write(persistence.Op{Action: persistence.Update, Key: "first", Version: versions[0]}, persistence.Op{Key: "mark"})
		must(f.T, err)
		want := azureguard.Counts{azureguard.TableGet: 1, azureguard.TableWrite: 1, azureguard.Transaction: 1}
		if got := f.guard.Counts(); !maps.Equal(got, want) {
			f.Errorf("requests: %v; want %v", got, want)
		}
	},
	"the stored layout is format 1": func(f *fixture) {
		value := bytes.Repeat([]byte("abc"), 30_000)
		_, err := f.write(persistence.Op{Key: "k", Value: value})
		must(f.T, err)
		stored, err := f.sdk.GetEntity(f.Context(), "p", "k", nil)
		must(f.T, err)
		var e aztables.EDMEntity
		must(f.T, json.Unmarshal(stored.Value, &e))
		head, _ := e.Properties["Value0"].(aztables.EDMBinary)
		tail, _ := e.Properties["Value1"].(aztables.EDMBinary)
		if e.Properties["Format"] != int32(1) || e.Properties["Value2"] != nil || !bytes.Equal(head, value[:65536]) || !bytes.Equal(tail, value[65536:]) {
			f.Errorf("stored %.200s", stored.Value)
		}
	},
	"a newer or foreign entity is refused": func(f *fixture) {
		for properties, want := range map[string]string{`"Format":2,"Value0":7`: "upgrade", `"Name":"x"`: "not written by Sagabus"} {
			_, err := f.sdk.UpsertEntity(f.Context(), []byte(`{"PartitionKey":"p","RowKey":"k",`+properties+`}`), &aztables.UpsertEntityOptions{UpdateMode: aztables.UpdateModeReplace})
			must(f.T, err)
			_, getErr := f.store.Get(f.Context(), f.part, "k")
			_, listErr := f.store.List(f.Context(), f.part, "a", "z", 5)
			if strings.Count(fmt.Sprint(getErr, listErr), want) != 2 {
				f.Errorf("got %v and %v; want %q", getErr, listErr, want)
			}
		}
	},
	"a list follows empty and short pages": func(f *fixture) {
		var ops []persistence.Op
		for i := range 10 {
			ops = append(ops, persistence.Op{Key: fmt.Sprint("k", i)})
		}
		_, err := f.write(ops...)
		must(f.T, err)
		f.guard.SetQuirks(azureguard.Quirks{EmptyPages: true, PageRows: 3})
		rows, err := f.store.List(f.Context(), f.part, "k", "l", 8)
		if n := f.guard.Counts(); err != nil || len(rows) != 8 || rows[7].Key != "k7" || n[azureguard.EmptyPage] != 1 || n[azureguard.TableQuery] != 3 {
			f.Errorf("got %v, %v after %v", rows, err, n)
		}
	},
	"no version matches every row": func(f *fixture) {
		for _, version := range []persistence.Version{"", "*"} {
			f.wantConflict(0, persistence.Op{Action: persistence.Update, Key: "first", Version: version})
		}
		f.wantConflict(1, persistence.Op{Key: "k"}, persistence.Op{Action: persistence.Delete, Key: "first", Version: "*"})
	},
	"a key outside the contract is refused before any request": func(f *fixture) {
		if _, err := f.write(persistence.Op{Key: "a"}, persistence.Op{Action: persistence.Put, Key: "it's"}); err == nil || f.guard.Counts().Total() != 0 {
			f.Errorf("got %v after %v", err, f.guard.Counts())
		}
	},
	"a write whose response is lost is stored once and conflicts with itself": func(f *fixture) {
		f.guard.SetFaults(azureguard.First(1, azureguard.TableWrite, azureguard.DropResponse))
		f.wantConflict(0, persistence.Op{Action: persistence.Update, Key: "first", Value: []byte("locked"), Version: f.first})
		for _, fault := range []azureguard.Fault{azureguard.DropResponse, azureguard.CutResponse} {
			mark := fmt.Sprint("mark", fault)
			ops := []persistence.Op{{Action: persistence.Update, Key: "first", Value: []byte(mark), Version: f.get("first").Version}, {Key: mark}}
			f.guard.SetFaults(azureguard.First(1, azureguard.Transaction, fault))
			if versions, err := f.write(ops...); err == nil {
				f.Errorf("got the versions %v out of no response", versions)
			}
			if state := f.get("first"); string(state.Value) != f.get(mark).Key {
				f.Errorf("the state is %q", state.Value)
			}
		}
	},
	"a throttled transaction is repeated": func(f *fixture) {
		f.guard.SetFaults(azureguard.First(2, azureguard.Transaction, azureguard.Throttle))
		versions, err := f.write(persistence.Op{Key: "a"}, persistence.Op{Key: "b"})
		if err != nil || versions[1] != f.get("b").Version {
			f.Errorf("got %v, %v", versions, err)
		}
	},
}
