package acceptance

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sagabus/sagabus/admin"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/transport"
)

func keyStatus(r *rig.Rig, id string) admin.KeyStatus {
	r.Helper()
	report, err := admin.New(r.Backend()).Keys(r.Context())
	r.Must(err)
	return report.Keys[slices.IndexFunc(report.Keys, func(k admin.KeyStatus) bool { return k.ID == id })]
}

func reseal(r *rig.Rig, containers ...string) admin.KeyReport {
	r.Helper()
	report, err := admin.New(r.Backend()).Reseal(r.Context(), containers...)
	r.Must(err)
	rig.Equal(r, "problems", report.Problems, nil)
	return report
}

// racedBlobs lets someone else act when a blob's upload has begun.
type racedBlobs struct {
	claimcheck.Store
	claimcheck.Lister
	meanwhile func()
}

func (b racedBlobs) Put(ctx context.Context, k claimcheck.Key, content io.Reader) error {
	b.meanwhile()
	return b.Store.Put(ctx, k, content)
}

// lateBlobs lets someone else act when a blob has been uploaded, and has yet to appear.
type lateBlobs racedBlobs

func (b lateBlobs) Put(ctx context.Context, k claimcheck.Key, content io.Reader) error {
	whole, err := io.ReadAll(content)
	if err != nil {
		return err
	}
	b.meanwhile()
	return b.Store.Put(ctx, k, bytes.NewReader(whole))
}

// resealAround starts a removal at the last moment of a reseal, and waits for both.
func resealAround(r *rig.Rig, remove func() error, isRemoved func() bool) {
	resealer, removed, resealed := r.Keyed("new", "old"), make(chan struct{}), make(chan error, 1)
	uploaded := make(chan struct{})
	b := resealer.Storage()
	b.Blobs = lateBlobs{b.Blobs, b.Blobs.(claimcheck.Lister), sync.OnceFunc(func() {
		close(uploaded)
		select {
		case <-removed:
		case <-r.Context().Done():
		}
	})}
	go func() {
		_, err := admin.New(resealer.Backend()).Reseal(r.Context())
		resealed <- err
	}()
	select {
	case <-uploaded:
	case err := <-resealed:
		r.Fatal("the reseal wrote no blob", err)
	}
	returned := make(chan error, 1)
	go func() { returned <- remove() }()
	r.Eventually("the removal", isRemoved)
	close(removed)
	r.Must(errors.Join(<-resealed, <-returned))
	rig.Equal(r, "it is still removed", isRemoved(), true)
}

var _ = scenarios(
	rig.Scenario{Name: "encryption: a reseal brings back no blob that was deleted, erased or consumed", Run: func(r *rig.Rig) {
		old, rotated := r.Keyed("old"), r.Keyed("new", "old")
		r.Must(old.Backend().PutBlob(r.Context(), "letters/a", strings.NewReader("first")))
		resealAround(r, func() error { return rotated.Backend().DeleteBlob(r.Context(), "letters/a") }, func() bool {
			_, err := readSecretFile(r, rotated.Backend(), "letters/a")
			return errors.Is(err, claimcheck.ErrNotFound)
		})

		hasNoLiveBlob := func() bool {
			live, _ := r.Blobs()
			return len(live) == 0
		}
		c := sagaService(old, sagaQuiet)
		sagaInvoke(r, c, sagaStart{"a", secretLarge})
		r.Stop(c)
		ops := admin.New(rotated.Backend())
		state, _ := r.Blobs()
		resealAround(r, func() error { return ops.EraseSaga(r.Context(), "orders", "order", "a") }, func() bool {
			live, _ := r.Blobs() // terminating the run moves its state to another blob first
			return !slices.Contains(live, state[0])
		})
		rig.Equal(r, "all blobs of the saga are gone", hasNoLiveBlob(), true)

		old.Send(secretNote{secretLarge}, "notes")
		wire, notes := r.Take("notes", 1)[0], rotated.Container("notes")
		rig.Collect[secretNote](notes)
		resealAround(r, func() error { return notes.Handle(r.Context(), wire) }, hasNoLiveBlob)
		r.Stop(notes)
	}},

	rig.Scenario{Name: "encryption: an old key stays while someone holds a poison message", Run: func(r *rig.Rig) {
		old, rotated := r.Keyed("old"), r.Keyed("new", "old")
		failing := old.Container("failing")
		handlers.RegisterFunc(failing, func(context.Context, *bus.Bus, secretNote) error { return bus.Permanent(errors.New("the reason")) })
		old.Send(secretNote{"poison"}, "failing")
		r.Start(failing)
		r.Eventually("the failure", func() bool { return failing.Stats().Poisoned == 1 })
		r.Stop(failing)
		uses, err := ledger.KeyUses(r.Context(), r.Storage())
		r.Must(err)
		for _, use := range uses { // as two days later
			use.At = use.At.Add(-48 * time.Hour)
			payload, err := json.Marshal(use)
			r.Must(err)
			_, err = ledger.KeysShard(r.Storage()).Write(r.Context(), ledger.Record{Key: ledger.Key("use", use.Key, string(use.Where), ledger.Escape(use.Name)), Payload: payload}.Overwrite())
			r.Must(err)
		}
		reader := r.Listen("failing-poison", time.Minute)
		var held []transport.Delivery
		r.Eventually("the poison message", func() bool {
			held, err = reader.Receive(r.Context(), 1, 100*time.Millisecond)
			return err == nil && len(held) == 1
		})
		rig.Equal(r, "the key can go after a reseal", reseal(rotated).Keys[1].CanGo, false)
		rig.Equal(r, "the key can go by its status", keyStatus(rotated, "old").CanGo, false)
		r.Must(errors.Join(held[0].Lease.Requeue(r.Context(), nil, 0), reader.Close()))
		r.Eventually("the key to be free", func() bool { return reseal(rotated).Keys[1].CanGo })
		rig.Equal(r, "the poison message", string(r.Keyed("new").Poison("failing", 1)[0].Data), `{"Text":"poison"}`)
	}},

	rig.Scenario{Name: "encryption: after a reseal the new key alone finishes all work, clear or old", Run: func(r *rig.Rig) {
		for name, before := range map[string]*rig.Rig{"clear": r, "old": r.Keyed("old")} {
			c := sagaService(before, sagaQuiet)
			sagaInvoke(r, c, sagaStart{name, secretLarge})
			r.Stop(c)
			before.Send(sagaNext{name, "queued"}, "orders")
			before.Send(secretNote{name}, "notes", bus.InSession(name))
			before.Send(secretNote{secretLarge}, "notes")
			r.Must(before.Backend().PutBlob(r.Context(), "letters-"+name+"/a.txt", strings.NewReader(secretLarge)))
			failing := before.Container("failing")
			handlers.RegisterFunc(failing, func(context.Context, *bus.Bus, secretNote) error { return bus.Permanent(errors.New("the reason")) })
			before.Send(secretNote{"poison"}, "failing")
			r.Start(failing)
			r.Eventually("the failure", func() bool { return failing.Stats().Poisoned == 1 })
			r.Stop(failing)
		}
		r.Eventually("the queues to count all", func() bool { return r.Depth("orders") == 2 && r.Depth("notes") == 4 && r.Depth("failing-poison") == 2 })
		status := keyStatus(r, "old") // counting needs no key
		rig.Equal(r, "messages, blobs and the verdict", []any{status.Stored.Messages, status.Stored.Blobs, status.CanGo}, []any{3, 3, false})

		rotated := r.Keyed("new", "old")
		var report admin.KeyReport
		r.Eventually("all to be resealed", func() bool {
			report = reseal(rotated, "letters-clear")
			return report.Resealed == admin.KeyCounts{} && report.Keys[0].Stored.Messages == 6
		})
		rig.Equal(r, "clear and under the old key", []admin.KeyCounts{report.Clear, report.Keys[1].Stored}, []admin.KeyCounts{{}, {}})
		r.Contains(report.Keys[1].NeededFor, "a process has encrypted with it")

		after := r.Keyed("new")
		notes := after.Container("notes")
		got := rig.Collect[secretNote](notes)
		r.Start(notes, sagaService(after, sagaQuiet))
		textsAre(r, got, "clear", "old", secretLarge, secretLarge)
		for i, e := range after.Poison("failing", 2) {
			name := []string{"clear", "old"}[i]
			sagaLogIs(after, name, secretLarge, "queued")
			content, err := readSecretFile(r, after.Backend(), "letters-"+name+"/a.txt")
			rig.Equal(r, "the file is whole", err == nil && content == secretLarge, true)
			rig.Equal(r, "a poison message", []string{string(e.Data), e.Failure.Error}, []string{`{"Text":"poison"}`, "the reason"})
		}
		rig.Equal(r, "a message became a suspect", strings.Contains(r.Log.String(), "suspect"), false)
	}},

	rig.Scenario{Name: "encryption: a reseal beside a running service loses and doubles no step", Run: func(r *rig.Rig) {
		const steps = 12
		old, rotated := r.Keyed("old", "new"), r.Keyed("new", "old")
		c := sagaService(old, sagaQuiet) // it writes under the old key again and again
		sagaInvoke(r, c, sagaStart{"a", "start"})
		r.Start(c)
		want := []string{"start"}
		for i := range steps {
			want = append(want, fmt.Sprint(i))
			old.Send(sagaNext{"a", want[i+1]}, "orders", bus.InSession("a"))
			if i%4 == 3 {
				reseal(rotated)
			}
		}
		sagaLogIs(rotated, "a", want...)
	}},

	rig.Scenario{Name: "encryption: a reseal does not put a blob's old content over its new", Run: func(r *rig.Rig) {
		for name, before := range map[string]*rig.Rig{"clear": r, "old": r.Keyed("old")} {
			path, resealer, writer := "letters/"+name, r.Keyed("new", "old"), r.Keyed("new", "old")
			r.Must(before.Backend().PutBlob(r.Context(), path, strings.NewReader("first")))
			b := resealer.Storage()
			b.Blobs = racedBlobs{b.Blobs, b.Blobs.(claimcheck.Lister), sync.OnceFunc(func() {
				if err := writer.Backend().PutBlob(r.Context(), path, strings.NewReader("second")); err != nil {
					r.Error(err)
				}
			})}
			reseal(resealer, "letters")
			content, err := readSecretFile(r, writer.Backend(), path)
			r.Must(err)
			rig.Equal(r, "the blob that was "+name, content, "second")
		}
	}},

	rig.Scenario{Name: "encryption: an old key stays until the user's database has been resealed", Run: func(r *rig.Rig) {
		const database = "postgres:shop.public"
		old, rotated := r.Keyed("old"), r.Keyed("new", "old")
		ledger.NoteKeyUse(r.Context(), old.Storage(), ledger.InDatabase, database)
		r.Must(ledger.NoteResealed(r.Context(), rotated.Storage(), database, time.Now())) // while the old key is still in use
		if rig.Equal(r, "the key can go at once", keyStatus(rotated, "old").CanGo, false); r.Kind != "memory" {
			return // the rest takes virtual time
		}
		time.Sleep(time.Hour)
		r.Contains(keyStatus(rotated, "old").NeededFor, database, "call its Reseal method")
		r.Must(ledger.NoteResealed(r.Context(), rotated.Storage(), database, time.Now()))
		rig.Equal(r, "the key can go", keyStatus(rotated, "old").CanGo, true)
	}},

	rig.Scenario{Name: "encryption: an old key can go a day after its last use, though a message waits for a month", Run: func(r *rig.Rig) {
		const month = 30 * 24 * time.Hour
		r.Keyed("old").Send(secretNote{"late"}, "notes", bus.After(month))
		rotated := r.Keyed("new", "old")
		if rig.Equal(r, "the key can go at once", keyStatus(rotated, "old").CanGo, false); r.Kind != "memory" {
			return // the rest takes virtual time
		}
		time.Sleep(time.Hour)
		r.Contains(keyStatus(rotated, "old").NeededFor, "delayed messages cannot be seen")
		time.Sleep(24 * time.Hour)
		r.Contains(keyStatus(rotated, "old").NeededFor, "stored data needs it")
		c := rotated.Container("notes")
		rig.Collect[secretNote](c)
		r.Start(c)
		r.Eventually("the service to put the message back", func() bool { return keyStatus(rotated, "old").CanGo })
		r.Stop(c)

		time.Sleep(month)
		c = r.Keyed("new").Container("notes")
		got := rig.Collect[secretNote](c)
		r.Start(c)
		textsAre(r, got, "late")
	}},
)
