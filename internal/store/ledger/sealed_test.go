package ledger

import (
	"bytes"
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/sagabus/sagabus/internal/driver/memory"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/seal"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/persistence"
)

// sealedRow returns a shard with a key, and a row of it as the store holds it.
func sealedRow(t *testing.T, r Record) (Shard, persistence.Row) {
	b := storage.New()
	b.Store, b.KeyUses = memory.NewStore(), &sync.Map{}
	b.Keys, _ = seal.NewRing([]seal.Key{{ID: "k1", Secret: bytes.Repeat([]byte{1}, seal.SecretSize)}}, false)
	s := For(b, "orders", "42")
	_, err := s.Write(t.Context(), r.Save())
	row, getErr := b.Store.Get(t.Context(), s.partition, r.Key)
	if err = errors.Join(err, getErr); err != nil {
		t.Fatal(err)
	}
	return s, row
}

func TestEveryChangedBitOfASealedRowIsRefused(t *testing.T) {
	for _, r := range []Record{{Key: "s:order:42", Payload: []byte(`"personal"`)}, {Key: "s:order:42", Header: Header{Blob: "rows/1"}}} {
		s, row := sealedRow(t, r)
		if got, err := s.open(row); err != nil || !bytes.Equal(got.Payload, r.Payload) || got.Blob != r.Blob || bytes.Contains(row.Value, []byte("personal")) {
			t.Fatalf("%q opened as %+v: %v", row.Value, got, err)
		}
		for bit := range 8 * len(row.Value) {
			changed := row
			changed.Value = slices.Clone(row.Value)
			changed.Value[bit/8] ^= 1 << (bit % 8)
			if got, err := s.open(changed); !errors.Is(err, seal.ErrChanged) {
				t.Errorf("%q opened as %+v: %v", changed.Value, got, err)
			}
		}
		_, otherService := For(s.Backend, "payments", "42").open(row)
		row.Key = "s:order:43"
		if _, otherKey := s.open(row); !errors.Is(otherKey, seal.ErrChanged) || !errors.Is(otherService, seal.ErrChanged) {
			t.Errorf("a moved row: %v and %v", otherKey, otherService)
		}
	}
}

func TestARowOfAnUnknownKindIsSealedAndLooksNewerToTheFirstRelease(t *testing.T) {
	_, row := sealedRow(t, Record{Key: "xylophone:1", Payload: []byte(`"personal"`)})
	if firstLine, _, _ := bytes.Cut(row.Value, []byte("\n")); envelope.FormatOf(firstLine, "v") <= Format || bytes.Contains(row.Value, []byte("personal")) {
		t.Errorf("the row is %q", row.Value)
	}
}
