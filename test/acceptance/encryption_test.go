package acceptance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/sendonly"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/workqueue"
)

var secretLarge = strings.Repeat("large ", 40_000)

// storedOrder returns the row of the saga "order" as the store holds it.
func storedOrder(r *rig.Rig, key string) (persistence.Partition, persistence.Row) {
	r.Helper()
	partition := r.Storage().Partition(fmt.Sprintf("orders:%x", ledger.For(r.Storage(), "orders", key).Number))
	row, err := r.Storage().Store.Get(r.Context(), partition, "s:order:"+key)
	r.Must(err)
	return partition, row
}

var _ = scenarios(
	rig.Scenario{Name: "encryption: a process without the key spends no attempt and changes nothing", Run: func(r *rig.Rig) {
		keyed := r.Keyed("k1")
		owner := sagaService(keyed, sagaQuiet)
		sagaInvoke(r, owner, sagaStart{"sealed", "start"})
		r.Stop(owner)
		_, before := storedOrder(r, "sealed")
		r.Must(keyed.Backend().PutBlob(r.Context(), "letters/in.txt", strings.NewReader("sealed")))
		keyed.Send(sagaStart{"small", "start"}, "orders", bus.WithID("small"))
		keyed.Send(sagaStart{"large", secretLarge}, "orders", bus.WithID("large"))
		keyed.Send(sagaStart{"session", "start"}, "orders", bus.InSession("a"))
		r.Send(sagaNext{"sealed", "clear"}, "orders", bus.WithID("clear"))

		wrongSecret := r.With(r.Open(backend.WithKeys(backend.Key{ID: "k1", Secret: rig.Key("k2").Secret})))
		for lacking, cause := range map[*rig.Rig]string{r: "which this process lacks", wrongSecret: "another secret under that id"} {
			_, err := sagaReader(lacking).Get(r.Context(), "sealed")
			_, blobErr := readSecretFile(r, lacking.Backend(), "letters/in.txt")
			rig.Equal(r, "reading fails for want of the key", errors.Is(err, backend.ErrNoKey) && errors.Is(blobErr, backend.ErrNoKey), true)
			r.Contains(fmt.Sprint(err), `"k1"`, cause)
		}
		err := r.Backend().PutBlob(r.Context(), "letters/in.txt", strings.NewReader("clear"))
		rig.Equal(r, "clear content over a sealed blob is refused", errors.Is(err, backend.ErrNoKey), true)
		keyless := sagaOn(r.Container("orders", handlers.WithMaxAttempts(1), handlers.WithUnknownTypeWait(0)), sagaQuiet)
		r.Start(keyless)
		r.Eventually("all four to wait", func() bool { return strings.Count(r.Log.String(), "key=k1") >= 4 })
		r.Stop(keyless)
		_, after := storedOrder(r, "sealed")
		rig.Equal(r, "the sealed row", after, before)
		rig.Equal(r, "handled, failed and poisoned", keyless.Stats().Handled+keyless.Stats().Failures+keyless.Stats().Poisoned, 0)

		r.Start(sagaOn(keyed.Container("orders", handlers.WithMaxAttempts(1)), sagaQuiet))
		sagaLogIs(keyed, "sealed", "start", "clear")
		sagaLogIs(keyed, "small", "start")
		sagaLogIs(keyed, "session", "start")
		sagaLogIs(keyed, "large", secretLarge)
	}},

	rig.Scenario{Name: "encryption: a process on standby writes clear data until it meets sealed data", Run: func(r *rig.Rig) {
		standby := r.With(r.Open(backend.WithKeyList("standby," + rig.KeyList("k1"))))
		c := sagaService(standby, sagaQuiet)
		r.Start(c)
		r.Send(sagaStart{"a", "no keys"}, "orders")
		sagaLogIs(r, "a", "no keys") // a process with no keys still reads it

		keyed := r.Keyed("k1")
		switched := sagaService(keyed, sagaQuiet)
		sagaInvoke(r, switched, sagaNext{"a", "switched"})
		r.Stop(switched)
		r.Send(sagaNext{"a", "on standby"}, "orders")
		sagaLogIs(keyed, "a", "no keys", "switched", "on standby")
		_, row := storedOrder(r, "a")
		rig.Equal(r, "the row is clear", bytes.Contains(row.Value, []byte("switched")), false)
	}},

	rig.Scenario{Name: "encryption: a changed byte, or data moved to another message, row or blob, is refused", Run: func(r *rig.Rig) {
		r = r.Keyed("k1")
		b := r.Storage()
		for _, id := range []string{"one", "two"} {
			r.Send(sagaStart{"large", secretLarge}, "elsewhere", bus.WithID(id))
		}
		large := r.Take("elsewhere", 2)
		var blobs []string
		for _, wire := range large {
			e, err := envelope.Parse(wire)
			r.Must(err)
			name, _ := bodies.BlobOf(e)
			blobs = append(blobs, name)
		}
		blob, err := b.Blobs.Open(r.Context(), b.Blob(blobs[0]))
		r.Must(err)
		content, err := io.ReadAll(blob)
		r.Must(errors.Join(err, blob.Close(), b.Blobs.Put(r.Context(), b.Blob(blobs[1]), bytes.NewReader(content))))
		r.Enqueue("orders", large[1])
		r.Enqueue("orders", bytes.Replace(large[1], []byte(blobs[1]), []byte(blobs[0]), 1))

		r.Send(sagaStart{"small", "start"}, "elsewhere", bus.WithID("one"))
		small := r.Take("elsewhere", 1)[0]
		r.Enqueue("orders", bytes.Replace(small, []byte(`"id":"one"`), []byte(`"id":"two"`), 1))
		if at := len(small) - 12; small[at] == 'A' {
			small[at] = 'B'
		} else {
			small[at] = 'A'
		}
		r.Enqueue("orders", small)

		c := sagaService(r, sagaQuiet)
		sagaInvoke(r, c, sagaStart{"a", "start"}, sagaStart{"b", "start"})
		_, source := storedOrder(r, "a")
		partition, target := storedOrder(r, "b")
		_, err = b.Store.Write(r.Context(), partition, []persistence.Op{{Action: persistence.Put, Key: target.Key, Value: source.Value}})
		r.Must(err)
		r.Send(sagaNext{"b", "next"}, "orders")

		r.Start(c)
		for _, e := range r.Poison("orders", 5) {
			r.Contains(e.Failure.Error, "was changed, or moved here")
		}
		sagaIsAbsent(r, "small")
		sagaIsAbsent(r, "large")
	}},

	rig.Scenario{Name: "encryption: other programs' formats and files need their place named", Run: func(r *rig.Rig) {
		send := func(b *backend.Backend) []error {
			bare := workqueue.NewPullQueue[string]("legacy", workqueue.WithBackend(b), workqueue.WithBareBase64())
			defer bare.Close()
			return []error{
				sendonly.New(b).Send(r.Context(), "clear", "legacy", bus.Plain()),
				sendonly.New(b, sendonly.WithAFBus("legacy")).Send(r.Context(), foreignDeposit{Account: "clear"}, "legacy"),
				bare.Publish(r.Context(), "clear"),
			}
		}
		for _, err := range send(r.Keyed("k1").Backend()) {
			r.Contains(fmt.Sprint(err), "cannot be encrypted", `add "legacy" to SAGABUS_UNENCRYPTED`)
		}
		sharing := r.Open(backend.WithKeys(rig.Key("k1")), backend.WithUnencrypted(" Legacy, public"))
		r.Must(errors.Join(send(sharing)...))
		for _, body := range r.Take("legacy", 3) {
			r.Contains(string(body), "clear")
		}
		r.Must(sharing.PutBlob(r.Context(), "public/a.txt", strings.NewReader("clear")))
		content, err := readSecretFile(r, r.Backend(), "public/a.txt")
		r.Must(err)
		rig.Equal(r, "the shared file, read with no key", content, "clear")
	}},

	rig.Scenario{Name: "encryption: a handler waits for the key of its input blob", Run: func(r *rig.Rig) {
		r.Must(r.Keyed("k1").Backend().PutBlob(r.Context(), "letters/in.txt", strings.NewReader("sealed")))
		c := r.Container("copier", handlers.WithMaxAttempts(1), handlers.WithMaxPollInterval(50*time.Millisecond))
		handlers.RegisterWithBlobs(c, func(context.Context, *bus.Bus, secretNote, secretFiles) error { return nil })
		r.Start(c)
		r.Send(secretNote{}, "copier")
		r.Eventually("the wait", func() bool { return strings.Contains(r.Log.String(), "key=k1") })
		r.Stop(c)
		rig.Equal(r, "handled, failed and poisoned", c.Stats().Handled+c.Stats().Failures+c.Stats().Poisoned, 0)
	}},
)
