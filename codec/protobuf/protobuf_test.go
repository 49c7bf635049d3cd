package protobuf_test

import (
	"encoding/json"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/fieldmaskpb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/timestamppb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/bustest"
	_ "github.com/sagabus/sagabus/codec/protobuf"
	"github.com/sagabus/sagabus/example/demo"
	"github.com/sagabus/sagabus/internal/message/codec"
	"github.com/sagabus/sagabus/test/contracts"
)

func charge() *contracts.Charge {
	return &contracts.Charge{
		OrderId: "<42>", Cents: math.MaxInt64, PlacedAt: timestamppb.New(time.Unix(1, 5)),
		Method: &contracts.Charge_Transfer{Transfer: &contracts.Transfer{Iban: "DE02"}},
	}
}

const chargeJSON = `{"orderId":"<42>","cents":"9223372036854775807","transfer":{"iban":"DE02"},"placedAt":"1970-01-01T00:00:01.000000005Z"}`

func sample() *contracts.Sample {
	return &contracts.Sample{
		Colour: contracts.Sample_COLOUR_RED, Ratio: math.Inf(-1), Digest: []byte{}, Charges: []*contracts.Charge{charge()},
		Transfers: map[int64]*contracts.Transfer{math.MinInt64: {Iban: "x"}}, Detail: demo.Must(anypb.New(charge())),
		Labels: demo.Must(structpb.NewStruct(map[string]any{"gift": true, "none": nil})), Limit: wrapperspb.Int64(1<<53 + 1),
		Changed: &fieldmaskpb.FieldMask{Paths: []string{"by_name"}}, Next: &contracts.Sample{},
	}
}

func roundTrip[M proto.Message](t *testing.T, name string, msg M) {
	b := bustest.NewBus()
	if err := b.Send(msg, "payments"); err != nil {
		t.Fatal(err)
	}
	if got := bustest.Sent[bus.Raw](b)[0].Body.Type; got != name {
		t.Errorf("%T is named %q, want %q", msg, got, name)
	}
	if got := bustest.Sent[M](b)[0].Body; !proto.Equal(got, msg) {
		t.Errorf("got %v, want %v", got, msg)
	}
}

func TestAMessageKeepsItsNameAndEveryField(t *testing.T) {
	roundTrip(t, "shop.v1.Charge", charge())
	roundTrip(t, "shop.v1.Sample", sample())
	roundTrip(t, "shop.v1.Note", contracts.Note_builder{Text: "opaque"}.Build())
	roundTrip(t, "google.protobuf.Timestamp", timestamppb.New(time.Unix(7, 0)))
}

func TestValuesAndDynamicMessagesAreWrittenLikePointers(t *testing.T) {
	dynamic := dynamicpb.NewMessage(charge().ProtoReflect().Descriptor())
	proto.Merge(dynamic, charge())
	for _, msg := range []any{charge(), reflect.ValueOf(charge()).Elem().Interface(), dynamic} {
		b := bustest.NewBus()
		if err := b.Send(msg, "payments"); err != nil {
			t.Fatal(err)
		}
		if got := bustest.Sent[bus.Raw](b)[0].Body; got.Type != "shop.v1.Charge" || string(got.Body) != chargeJSON {
			t.Errorf("a %T is sent as %s %s", msg, got.Type, got.Body)
		}
		if got := &bustest.Sent[contracts.Charge](b)[0].Body; !proto.Equal(got, charge()) {
			t.Errorf("read into a value, it is %v", got)
		}
	}
}

type order struct {
	ID      int64 `json:"id,string"`
	Value   contracts.Charge
	List    []*contracts.Charge
	ByName  map[int]*contracts.Charge
	Missing *contracts.Charge `json:",omitempty"`
	Extra   any
	Total   json.Number
	Raw     json.RawMessage
	Wait    time.Duration
}

func TestMessagesInAStructLeaveItsOtherFieldsAsTheyWere(t *testing.T) {
	sent := &order{
		ID: 7, List: []*contracts.Charge{charge(), nil}, ByName: map[int]*contracts.Charge{1: charge()},
		Extra: map[string]any{"n": json.Number("9007199254740993")}, Total: "12.50", Raw: json.RawMessage(`[1]`), Wait: time.Second,
	}
	proto.Merge(&sent.Value, charge())
	want := strings.ReplaceAll(`{"id":"7","Value":@,"List":[@,null],"ByName":{"1":@},"Extra":{"n":9007199254740993},"Total":12.50,"Raw":[1],"Wait":1000000000}`, "@", chargeJSON)
	var read order
	demo.Check(codec.Decode([]byte(want), &read))
	for _, value := range []*order{sent, &read} {
		if got, err := codec.Encode(value); err != nil || string(got) != want {
			t.Errorf("got  %s (%v)\nwant %s", got, err, want)
		}
	}
}

type ownReader struct{ Charge *contracts.Charge }

func (*ownReader) UnmarshalJSON([]byte) error { return nil }

func TestWhatCannotBeReadBackIsRefused(t *testing.T) {
	type embedding struct{ *contracts.Charge }
	cycle := &contracts.Sample{}
	cycle.Next = cycle
	for want, value := range map[string]any{
		"contains itself":                cycle,
		"give the embedded field a name": embedding{charge()},
		"read back as a map":             order{Extra: charge()},
		"MarshalJSON":                    ownReader{charge()},
		"UTF-8":                          &contracts.Charge{OrderId: "\xff"},
		"unknown.Type":                   &contracts.Sample{Detail: &anypb.Any{TypeUrl: "x/unknown.Type", Value: []byte{8, 1}}},
	} {
		if _, err := codec.Encode(value); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if err := codec.Check(reflect.TypeFor[*dynamicpb.Message]()); err == nil {
		t.Error("a dynamic message passes as a type to read into")
	}
	for _, body := range []string{`{"cents":"many"}`, `{"cardToken":"t","transfer":{}}`, `{"placedAt":{"seconds":1},"orderId":"1"}`, `[]`} {
		if err := codec.Decode([]byte(body), &contracts.Charge{}); err == nil {
			t.Errorf("%s is read", body)
		}
	}
}

func TestWhatWasStoredWithoutTheCodecStillOpens(t *testing.T) {
	for _, stored := range []proto.Message{
		&contracts.Charged{OrderId: "42", ReceiptNumber: math.MaxUint64, ChargedAt: timestamppb.New(time.Unix(1, 2))},
		&contracts.Sample{Colour: contracts.Sample_COLOUR_RED, Detail: demo.Must(anypb.New(charge()))},
		&contracts.Sample{Limit: wrapperspb.Int64(3), Changed: &fieldmaskpb.FieldMask{Paths: []string{"a"}}},
	} {
		read, again := stored.ProtoReflect().New().Interface(), stored.ProtoReflect().New().Interface()
		edit := demo.Must(codec.Open(demo.Must(json.Marshal(stored)), read))
		demo.Check(codec.Decode(demo.Must(edit.Encode()), again))
		if !proto.Equal(read, stored) || !proto.Equal(again, stored) {
			t.Errorf("got %v and then %v, want %v", read, again, stored)
		}
	}
}

func TestAnOlderBuildKeepsTheFieldsThatItDoesNotKnow(t *testing.T) {
	type data[C any] struct{ Charge C }
	stored := demo.Must(codec.Encode(data[*contracts.NewerCharge]{&contracts.NewerCharge{
		OrderId: "42", Cents: 1, CouponCode: "SPRING", Method: &contracts.NewerCharge_Voucher{Voucher: "v"},
	}}))
	for want, change := range map[string]func(*contracts.Charge){
		`{"Charge":{"orderId":"42","voucher":"v","couponCode":"SPRING"}}`:               func(c *contracts.Charge) { c.Cents = 0 },
		`{"Charge":{"orderId":"42","cents":"1","cardToken":"t","couponCode":"SPRING"}}`: func(c *contracts.Charge) { c.Method = &contracts.Charge_CardToken{CardToken: "t"} },
	} {
		var older data[*contracts.Charge]
		edit := demo.Must(codec.Open(stored, &older))
		change(older.Charge)
		var newer data[*contracts.NewerCharge]
		edit = demo.Must(codec.Open(demo.Must(edit.Encode()), &newer))
		var last data[*contracts.NewerCharge]
		demo.Check(codec.Decode(demo.Must(edit.Encode()), &last))
		if got := demo.Must(codec.Encode(last)); string(got) != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestStoredDataTakesTheLastCaseOfAOneofAtAnyDepth(t *testing.T) {
	var got contracts.Sample
	demo.Must(codec.Open([]byte(`{"next":{"byName":{"a":{"transfer":{},"cardToken":"t"}}}}`), &got))
	if token := got.GetNext().GetByName()["a"].GetCardToken(); token != "t" {
		t.Errorf("got %v", &got)
	}
}
