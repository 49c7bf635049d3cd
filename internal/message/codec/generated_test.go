package codec_test

import (
	"math"
	"reflect"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sagabus/sagabus/internal/message/codec"
	"github.com/sagabus/sagabus/test/contracts"
)

// This test program does not link the protobuf codec.
const theImport = `import _ "github.com/sagabus/sagabus/codec/protobuf"`

func TestWithoutTheCodecWhatJSONWouldDamageIsRefused(t *testing.T) {
	type order struct{ Charges []*contracts.Charge }
	charge := &contracts.Charge{Method: &contracts.Charge_CardToken{CardToken: "t"}}
	refusals := map[string]error{
		"a type with a oneof": codec.Check(reflect.TypeFor[*contracts.Charge]()),
		"a type that has one": codec.Check(reflect.TypeFor[order]()),
		"an opaque type":      codec.Check(reflect.TypeFor[contracts.Note]()),
		"a binary body":       codec.DecodeProtobuf(nil, &contracts.Charged{}),
	}
	for name, value := range map[string]any{
		"a oneof": charge, "a oneof in a struct": order{[]*contracts.Charge{charge}},
		"NaN": &contracts.Sample{Ratio: math.NaN()}, "set and empty bytes": &contracts.Sample{Digest: []byte{}},
	} {
		_, refusals[name] = codec.Encode(value)
	}
	for _, canonical := range []string{`{"orderId":"42"}`, `{"cents":"1"}`} {
		refusals[canonical] = codec.Decode([]byte(`{"Refunds":{"a":`+canonical+`}}`), &struct{ Refunds map[string]*contracts.Refund }{})
	}
	refusals["an Any"] = codec.Decode([]byte(`{"detail":{"@type":"type.googleapis.com/shop.v1.Transfer","iban":"x"}}`), &contracts.Sample{})
	for name, err := range refusals {
		if err == nil || !strings.Contains(err.Error(), theImport) {
			t.Errorf("%s: got %v, want an error that names the import", name, err)
		}
	}
}

func TestWithoutTheCodecASimpleMessageIsAPlainStruct(t *testing.T) {
	sent, read := &contracts.Charged{OrderId: "42", ReceiptNumber: math.MaxUint64, ChargedAt: &timestamppb.Timestamp{Seconds: 1}}, &contracts.Charged{}
	body, err := codec.Encode(sent)
	if err == nil {
		err = codec.Decode(body, read)
	}
	if want := `{"order_id":"42","receipt_number":18446744073709551615,"charged_at":{"seconds":1}}`; err != nil || string(body) != want || !proto.Equal(sent, read) {
		t.Errorf("wrote %s and read %v: %v", body, read, err)
	}
}
