// Package rig runs scenarios on every back end. Each scenario gets names of its
// own on a shared server, and helpers that wait for conditions.
package rig

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sagabus/sagabus/backend"
	_ "github.com/sagabus/sagabus/backend/postgres" // drivers under test
	_ "github.com/sagabus/sagabus/backend/redis"    // drivers under test
	"github.com/sagabus/sagabus/internal/driver/memory"
	"github.com/sagabus/sagabus/test/testserver/azureguard"
	"github.com/sagabus/sagabus/test/testserver/azurite"
	"github.com/sagabus/sagabus/test/testserver/postgres"
	"github.com/sagabus/sagabus/test/testserver/rabbitmq"
	"github.com/sagabus/sagabus/test/testserver/redis"
	"github.com/sagabus/sagabus/test/testserver/servicebus"
	"github.com/sagabus/sagabus/transport"
	_ "github.com/sagabus/sagabus/transport/rabbitmq"   // a driver under test
	_ "github.com/sagabus/sagabus/transport/servicebus" // a driver under test
)

// Scenario is one behaviour, named as a sentence.
type Scenario struct {
	Name string
	Run  func(r *Rig)
}

// kind is a back end. Its start runs the server once, and returns what sets a
// rig up on it.
type kind struct {
	name  string
	start func(t *testing.T) (setUp func(r *Rig))
}

var kinds = []kind{
	{"memory", func(*testing.T) func(*Rig) { return inMemory }},
	{"sqlite", func(*testing.T) func(*Rig) { return func(r *Rig) { r.URL = sqliteURL(r.T) } }},
	{"postgres", onPostgres},
	{"azure", onAzure},
	{"redis", func(t *testing.T) func(*Rig) {
		server := redis.Start(t, "--appendfsync", "everysec")
		return func(r *Rig) { r.URL, r.ServerDir = server.URL, server.Dir() }
	}},
	{"rabbitmq", func(t *testing.T) func(*Rig) {
		server := rabbitmq.Start(t)
		return broker(server.URL, server.Dir())
	}},
	{"servicebus", func(t *testing.T) func(*Rig) { return broker(servicebus.Start(t).URL, "") }},
}

// Run runs every scenario on every back end, as subtests named BACKEND/SCENARIO.
// The back end "memory" has Storage Queues' limits and runs on virtual time.
func Run(t *testing.T, scenarios []Scenario) { runOn(t, kinds, scenarios) }

func runOn(t *testing.T, kinds []kind, scenarios []Scenario) {
	for _, k := range kinds {
		t.Run(k.name, func(t *testing.T) {
			setUp := k.start(t)
			for _, s := range scenarios {
				t.Run(s.Name, func(t *testing.T) {
					t.Parallel()
					run := func(t *testing.T) { s.Run(newRig(t, k.name, setUp)) }
					if k.name == "memory" {
						synctest.Test(t, run)
					} else {
						run(t)
					}
				})
			}
		})
	}
}

// On returns a rig for a test or a scenario that needs one back end only.
func On(t *testing.T, name string) *Rig {
	for _, k := range slices.Concat(kinds, variants) {
		if k.name == name {
			return newRig(t, k.name, k.start(t))
		}
	}
	t.Fatalf("there is no back end %q", name)
	return nil
}

func newRig(t *testing.T, name string, setUp func(*Rig)) *Rig {
	name, _, _ = strings.Cut(name, "+")
	r := &Rig{T: t, Kind: name, Prefix: fmt.Sprintf("t%010x", rand.Int64N(1<<40)), Log: newLog(t)}
	r.open = func(opts []backend.Option) (*backend.Backend, error) {
		return backend.Open(context.Background(), r.URL, append(opts, backend.WithStore(r.StoreURL))...)
	}
	setUp(r)
	r.shared = sync.OnceValue(func() *backend.Backend { return r.Open() })
	return r
}

func inMemory(r *Rig) {
	queues, store, blobs := memory.NewTransport(), memory.NewStore(), memory.NewBlobs()
	queues.Limit = transport.Limits{MaxBytes: 48 << 10, MaxDelay: 7 * 24 * time.Hour}
	r.open = func(opts []backend.Option) (*backend.Backend, error) {
		return backend.New(queues, store, blobs, opts...), nil
	}
}

// onPostgres gives each scenario a schema of its own.
func onPostgres(t *testing.T) func(*Rig) {
	server := postgres.Start(t, "fsync=off", "max_connections=300")
	return func(r *Rig) { r.URL, r.ServerDir = server.URL+"&schema="+r.Prefix, server.Dir() }
}

func onAzure(t *testing.T) func(*Rig) {
	if url := os.Getenv("SAGABUS_TEST_AZURE_URL"); url != "" {
		return func(r *Rig) { r.URL = url }
	}
	server := azurite.Start(t)
	return func(r *Rig) {
		r.Guard = azureguard.Before(r.T, server)
		r.URL, r.ServerDir = r.Guard.URL, server.Dir()
	}
}

func broker(url, dir string) func(*Rig) {
	return func(r *Rig) { r.URL, r.StoreURL, r.ServerDir = url, sqliteURL(r.T), dir }
}

func sqliteURL(t *testing.T) string { return "sqlite:" + filepath.Join(t.TempDir(), "bus.db") }
