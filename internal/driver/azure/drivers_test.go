package azure_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/sagabus/sagabus/claimcheck"
	_ "github.com/sagabus/sagabus/claimcheck/azureblob"
	"github.com/sagabus/sagabus/internal/driver/azure"
	"github.com/sagabus/sagabus/internal/driver/drivers"
	"github.com/sagabus/sagabus/persistence"
	_ "github.com/sagabus/sagabus/persistence/azuretable"
	"github.com/sagabus/sagabus/test/testserver"
	"github.com/sagabus/sagabus/test/testserver/azureguard"
	"github.com/sagabus/sagabus/test/testserver/azurite"
	"github.com/sagabus/sagabus/transport"
	_ "github.com/sagabus/sagabus/transport/azurequeue"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A round trip writes to the named queue, table or container, and reads it back.
type roundTrip func(ctx context.Context, url string, s drivers.Settings, name string) error

var roundTrips = map[string]roundTrip{"queue": useQueue, "table": useTable, "container": useContainer}

func useQueue(ctx context.Context, url string, s drivers.Settings, name string) error {
	queues, err := drivers.Find[transport.Transport]("azure")(ctx, url, s)
	if err != nil {
		return err
	}
	defer queues.Close()
	if err := queues.Send(ctx, []transport.Message{{Queue: name, Body: []byte("hello")}}); err != nil {
		return err
	}
	receiver, err := queues.Listen(ctx, name, transport.ListenOptions{Lease: time.Minute})
	if err != nil {
		return err
	}
	defer receiver.Close()
	got, err := receiver.Receive(ctx, 1, 0)
	if err != nil || len(got) != 1 || string(got[0].Body) != "hello" {
		return fmt.Errorf("received %v: %w", got, err)
	}
	if _, err := got[0].Lease.Renew(ctx); err != nil {
		return err
	}
	return got[0].Lease.Ack(ctx)
}

func useTable(ctx context.Context, url string, s drivers.Settings, name string) error {
	store, err := drivers.Find[persistence.Store]("azure")(ctx, url, s)
	if err != nil {
		return err
	}
	defer store.Close()
	p := persistence.Partition{Table: name, Name: "p"}
	versions, err := store.Write(ctx, p, []persistence.Op{{Action: persistence.Put, Key: "a"}, {Action: persistence.Put, Key: "b"}})
	if err != nil {
		return err
	}
	if _, err := store.Write(ctx, p, []persistence.Op{{Action: persistence.Update, Key: "a", Value: []byte("hello"), Version: versions[0]}}); err != nil {
		return err
	}
	if rows, err := store.List(ctx, p, "a", "z", 5); err != nil || len(rows) != 2 || string(rows[0].Value) != "hello" {
		return fmt.Errorf("listed %v: %w", rows, err)
	}
	return nil
}

func useContainer(ctx context.Context, url string, s drivers.Settings, name string) error {
	blobs, err := drivers.Find[claimcheck.Store]("azure")(ctx, url, s)
	if err != nil {
		return err
	}
	defer blobs.Close()
	k := claimcheck.Key{Container: name, Name: "a/b c"}
	if err := blobs.Put(ctx, k, strings.NewReader("hello")); err != nil {
		return err
	}
	r, err := blobs.Open(ctx, k)
	if err != nil {
		return err
	}
	defer r.Close()
	if got, err := io.ReadAll(r); err != nil || string(got) != "hello" {
		return fmt.Errorf("read %q: %w", got, err)
	}
	return blobs.Delete(ctx, k)
}

func wantSuccess(t *testing.T, url string, s drivers.Settings, name string) {
	t.Helper()
	for kind, use := range roundTrips {
		if err := use(t.Context(), url, s, name); err != nil {
			t.Errorf("%s: %v", kind, err)
		}
	}
}

// wantFailure expects one line with the given words, and no secret in any error of the chain.
func wantFailure(t *testing.T, url string, s drivers.Settings, name string, words ...string) {
	t.Helper()
	secret := azure.DevelopmentKey[:12]
	if _, signature, ok := strings.Cut(url, "sig="); ok {
		secret = signature[:12]
	}
	for kind, use := range roundTrips {
		err := use(t.Context(), url, s, name)
		for _, word := range append(words, kind, name) {
			if err == nil || !strings.Contains(err.Error(), word) || strings.Contains(err.Error(), "\n") {
				t.Fatalf("%s: got %v; want one line with %q", kind, err, word)
			}
		}
		if batch, ok := errors.AsType[transport.BatchError](err); ok {
			err = batch[0]
		}
		for ; err != nil; err = errors.Unwrap(err) {
			if strings.Contains(fmt.Sprintf("%+v", err), secret) {
				t.Errorf("%s: a secret in %v", kind, err)
			}
		}
	}
}

func TestDrivers(t *testing.T) {
	t.Parallel()
	server := azurite.Start(t)
	var none drivers.Settings
	tomorrow := time.Now().Add(24 * time.Hour)
	for name, check := range map[string]func(*testing.T, *azureguard.Guard){
		"a SAS signs in": func(t *testing.T, g *azureguard.Guard) {
			wantSuccess(t, g.SAS("rwdlacup", tomorrow), none, "signed")
			wantSuccess(t, strings.Replace(g.SAS("rwdlacup", tomorrow), "Signature=", "Signature=?", 1), none, "signed")
		},
		"an expired SAS is explained": func(t *testing.T, g *azureguard.Guard) {
			wantFailure(t, g.SAS("rwdlacup", time.Now().Add(-time.Hour)), none, "expired", "403", "expiry")
		},
		"a missing permission is explained": func(t *testing.T, g *azureguard.Guard) {
			wantFailure(t, g.SAS("r", tomorrow), none, "readonly", "403 AuthorizationPermissionMismatch", "role")
		},
		"a wrong key is explained": func(t *testing.T, g *azureguard.Guard) {
			wantSuccess(t, g.URL, none, "wrongkey")
			wantFailure(t, strings.Replace(g.URL, "GMGw==", "AAAA==", 1), none, "wrongkey", "403", "check the key")
		},
		"an outage shows no signature": func(t *testing.T, g *azureguard.Guard) {
			g.SetDown(true)
			wantFailure(t, g.SAS("rwdlacup", tomorrow), none, "outage", "no answer from 127.0.0.1")
		},
		"lasting throttling is explained": func(t *testing.T, g *azureguard.Guard) {
			g.SetFaults(azureguard.Random(1, azureguard.Rates{Throttle: 1}))
			wantFailure(t, g.URL, none, "busy", "503 ServerBusy", "later")
		},
		"NoCreate names the cure and uses what exists": func(t *testing.T, g *azureguard.Guard) {
			wantFailure(t, g.URL, drivers.Settings{NoCreate: true}, "absent", "NoCreate", "az storage")
			if n := g.Counts()[azureguard.Create]; n != 0 {
				t.Errorf("%d requests to create", n)
			}
			wantSuccess(t, g.URL, none, "absent")
			wantSuccess(t, g.URL, drivers.Settings{NoCreate: true}, "absent")
		},
		"only what is missing is created": func(t *testing.T, g *azureguard.Guard) {
			wantSuccess(t, g.URL, none, "once")
			wantSuccess(t, g.URL, none, "once")
			if n := g.Counts()[azureguard.Create]; n != len(roundTrips) {
				t.Errorf("%d requests to create", n)
			}
		},
		"a lost response to a creation does no harm": func(t *testing.T, g *azureguard.Guard) {
			for _, use := range roundTrips {
				g.SetFaults(azureguard.First(1, azureguard.Create, azureguard.DropResponse))
				if err := use(t.Context(), g.URL, none, "lostcreate"); err != nil {
					t.Error(err)
				}
			}
		},
		"a name that is being deleted is waited for": func(t *testing.T, g *azureguard.Guard) {
			wantSuccess(t, g.URL, none, "again")
			account, err := azure.Open(g.URL, none)
			if err != nil {
				t.Fatal(err)
			}
			defer account.Close()
			queues, _ := account.Queues()
			tables, _ := account.Tables()
			blobs, _ := account.Blobs()
			_, queueErr := queues.DeleteQueue(t.Context(), "again", nil)
			_, tableErr := tables.DeleteTable(t.Context(), "again", nil)
			_, blobErr := blobs.DeleteContainer(t.Context(), "again", nil)
			if err := errors.Join(queueErr, tableErr, blobErr); err != nil {
				t.Fatal(err)
			}
			for kind, use := range roundTrips {
				g.TakeCounts()
				g.SetQuirks(azureguard.Quirks{DeleteTime: time.Hour})
				g.SetFaults(func(azureguard.Request) azureguard.Fault {
					if g.Counts()[azureguard.Create] == 3 {
						g.SetQuirks(azureguard.Quirks{})
					}
					return azureguard.None
				})
				if err := use(t.Context(), g.URL, none, "again"); err != nil || g.Counts()[azureguard.Create] != 3 {
					t.Errorf("%s: %v after %v", kind, err, g.Counts())
				}
			}
		},
		"opening makes no request": func(t *testing.T, g *azureguard.Guard) {
			_, queueErr := drivers.Find[transport.Transport]("azure")(t.Context(), g.URL, none)
			_, tableErr := drivers.Find[persistence.Store]("azure")(t.Context(), g.URL, none)
			_, blobErr := drivers.Find[claimcheck.Store]("azure")(t.Context(), g.URL, none)
			if err := errors.Join(queueErr, tableErr, blobErr); err != nil || g.Counts().Total() != 0 {
				t.Errorf("%v after %v", err, g.Counts())
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			check(t, azureguard.Before(t, server))
		})
	}
}

func TestEntraSignsInWithTheGivenCredential(t *testing.T) {
	t.Parallel()
	server, settings := azurite.StartEntra(t)
	wantSuccess(t, server.URL, settings, "entra")
	settings.Credential = azurite.Credential{Lifetime: -time.Hour}
	wantFailure(t, server.URL, settings, "entra", "403", "roles")
}

func TestAServerThatIsNotRunningIsExplained(t *testing.T) {
	t.Parallel()
	closed := "http://" + testserver.Addr(testserver.FreePort(t))
	url := azurite.Endpoints{Queue: closed, Table: closed, Blob: closed}.SAS("rwdlacup", time.Now().Add(time.Hour))
	wantFailure(t, url, drivers.Settings{}, "nobody", "no answer", "start Azurite")
}

func TestAnotherServersNotFoundIsAnErrorAndItsEchoIsNotShown(t *testing.T) {
	t.Parallel()
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, "no such page:\n"+r.URL.String(), http.StatusNotFound)
	}))
	defer other.Close()
	url := azurite.Endpoints{Queue: other.URL, Table: other.URL, Blob: other.URL}.SAS("rwdlacup", time.Now().Add(time.Hour))
	wantFailure(t, url, drivers.Settings{}, "elsewhere", "404", "endpoint")

	store, err := drivers.Find[persistence.Store]("azure")(t.Context(), url, drivers.Settings{})
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	if _, err := store.Get(t.Context(), persistence.Partition{Table: "abc", Name: "p"}, "k"); err == nil || errors.Is(err, persistence.ErrNotFound) {
		t.Errorf("Get gave %v", err)
	}
}
