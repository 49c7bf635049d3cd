package envelope

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"testing"

	"github.com/sagabus/sagabus/internal/message/seal"
)

func testKeys(tb testing.TB) *seal.Ring {
	keys, err := seal.NewRing([]seal.Key{{ID: "k1", Secret: bytes.Repeat([]byte{1}, seal.SecretSize)}}, false)
	if err != nil {
		tb.Fatal(err)
	}
	return keys
}

func personal() *Envelope {
	return &Envelope{
		Attributes: Attributes{ID: "1", Source: "shop", Type: "Order"}, Headers: map[string]string{"tenant": "north"},
		Data: []byte("{ \"name\":\n\"personal\" }"), Failure: &Failure{Error: "personal failure", Service: "orders"},
		Progress: Progress{Handlers: map[string]Handler{"a": {Error: "personal error"}, "b": {Done: true}}},
	}
}

func sealedWire(tb testing.TB, e *Envelope) []byte {
	wire, err := e.Wire(testKeys(tb))
	if err != nil || bytes.Contains(wire, []byte("personal")) {
		tb.Fatalf("%s: %v", wire, err)
	}
	return wire
}

func TestASealedEnvelopeSurvivesAProcessWithNoKey(t *testing.T) {
	binary, inBlob := personal(), personal()
	binary.Data, binary.Binary = []byte("\xff\n\x00"), true
	inBlob.Data, inBlob.DataRef, inBlob.Encoding = nil, "sagabus:messages/1", "headers"
	for _, want := range []*Envelope{personal(), binary, inBlob} {
		keyless, err := Parse(sealedWire(t, want))
		if err != nil || !errors.Is(keyless.Unseal(nil), seal.ErrNoKey) || keyless.Data != nil || keyless.Failure.Error != Encrypted {
			t.Fatalf("with no key: %+v, %v", keyless, err)
		}
		keyless.Progress.Seen++
		putBack, _ := keyless.Wire(nil)
		got, err := Parse(putBack)
		if err = errors.Join(err, got.Unseal(testKeys(t))); err != nil {
			t.Fatal(err)
		}
		if again, _ := got.MarshalJSON(); bytes.Contains(again, []byte("personal")) {
			t.Errorf("an opened envelope is written in the clear: %s", again)
		}
		if got.original, got.openedWith, got.Progress.Seen = nil, nil, 0; !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v\nwant %+v", got, want)
		}
	}
}

// The first release reads only these members, and runs no handler for an encoding that it
// does not know. It copies a blob only if the dataref starts with "sagabus:".
func TestTheFirstReleaseFindsNoBodyInASealedEnvelope(t *testing.T) {
	inBlob := personal()
	inBlob.Data, inBlob.DataRef = nil, "sagabus:messages/1"
	for wantRef, e := range map[string]*Envelope{"": personal(), "sealed:sagabus:messages/1": inBlob} {
		var seen struct {
			Format   int    `json:"sagabus"`
			Encoding string `json:"sbencoding"`
			DataRef  string `json:"dataref"`
			Data     any    `json:"data"`
			Binary   []byte `json:"data_base64"`
		}
		if err := Unmarshal(sealedWire(t, e), &seen); err != nil || seen.Format != 1 || seen.Encoding != "sealed" || seen.DataRef != wantRef || seen.Data != nil || seen.Binary != nil {
			t.Errorf("%+v, %v", seen, err)
		}
	}
}

// checkOpensTrue fails if bytes give a body other than the one that was sealed for their identity.
func checkOpensTrue(t *testing.T, keys *seal.Ring, wire []byte) (isClear bool) {
	e, err := Parse(wire)
	if err != nil || !e.IsSealed() {
		return err == nil
	}
	want := personal()
	if err := e.Unseal(keys); err != nil && e.Data != nil || err == nil && (!bytes.Equal(e.Data, want.Data) || e.ID != want.ID || e.Source != want.Source || e.Type != want.Type) {
		t.Errorf("%s opened as %+v: %v", wire, e, err)
	}
	return false
}

func TestNoChangedBitGivesAnotherBody(t *testing.T) {
	keys, wire := testKeys(t), sealedWire(t, personal())
	for bit := range 8 * len(wire) {
		changed := slices.Clone(wire)
		changed[bit/8] ^= 1 << (bit % 8)
		if checkOpensTrue(t, keys, changed) {
			t.Errorf("%s passes for a clear message", changed)
		}
	}
}

func FuzzSealedEnvelope(f *testing.F) {
	keys, wire := testKeys(f), sealedWire(f, personal())
	f.Add(wire)
	f.Add(bytes.Replace(wire, []byte(`"id":"1"`), []byte(`"id":"2"`), 1))
	f.Add(bytes.Replace(wire, []byte(`"sagabus":1`), []byte(`"sagabus":1,"data":"other"`), 1))
	f.Add([]byte(`{"specversion":"1.0","id":"1","source":"shop","type":"Order","sbencoding":"sealed"}`))
	f.Fuzz(func(t *testing.T, wire []byte) { checkOpensTrue(t, keys, wire) })
}
