package codec

import (
	"encoding/json"
	"errors"
	"math"
	"math/big"
	"math/rand/v2"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

type (
	amount   struct{ cents int }
	Identity struct{ ID string }
	Other    struct{ ID string }
	Tagged   struct {
		Name string `json:"ID"`
	}
	hidden  struct{ Note string }
	payment struct {
		Sum     int
		settled bool
		cache   map[string]int `json:"-"`
		Cause   error
		Extra   any
		Lines   []map[string]*Identity
		Rate    float64
		Totals  map[string]big.Int
		Next    *payment
	}
	shadowing struct {
		Identity
		ID string
	}
	stamped struct {
		time.Time
		Name string
	}
	generated struct {
		state         struct{ info *int }
		sizeCache     int32
		unknownFields []byte
		Name          string
	}
	// failure reads its interface field itself.
	failure struct{ Cause error }
)

func (*generated) ProtoReflect() {}

func (f *failure) UnmarshalJSON([]byte) error {
	f.Cause = errors.ErrUnsupported
	return nil
}

func nested(depth int) (value any) {
	for range depth {
		value = []any{value}
	}
	return value
}

func TestWhatWouldNotComeBackIsRefusedByName(t *testing.T) {
	loop, knot := &payment{}, map[string]any{}
	loop.Next, knot["again"] = loop, knot
	for i, c := range []struct {
		value any
		want  string
	}{
		{payment{settled: true}, "payment.settled cannot be written as JSON: it is set but not exported"},
		{struct{ Price amount }{amount{5}}, ".Price.cents "},
		{payment{Cause: errors.ErrUnsupported}, "payment.Cause cannot be written as JSON: it is a *errors.errorString in an interface"},
		{payment{Lines: []map[string]*Identity{nil, {"a": {"G\xe4rtner"}}}}, "payment.Lines[1][…].ID cannot be written as JSON: it is not valid UTF-8"},
		{payment{Lines: []map[string]*Identity{{"\xff": nil}}}, "one of its keys is not valid UTF-8"},
		{payment{Extra: []any{"\xff"}}, "payment.Extra[0] "},
		{payment{Extra: Identity{"a"}}, "read back as a map"},
		{payment{Extra: errors.ErrUnsupported}, "read back as a map"},
		{payment{Extra: map[string][]byte{"a": {1}}}, "read back as a string in base64"},
		{payment{Extra: func() {}}, "no form for a func()"},
		{payment{Rate: math.Inf(1)}, "payment.Rate "},
		{payment{Totals: map[string]big.Int{"a": *big.NewInt(5)}}, "use a pointer"},
		{shadowing{Identity: Identity{"a"}}, "shadowing.Identity.ID cannot be written as JSON: it has the same JSON name as ID"},
		{struct {
			Identity
			Tagged
		}{Identity: Identity{"a"}}, "same JSON name as Tagged.Name"},
		{struct{ *hidden }{&hidden{"a"}}, "embedded pointer"},
		{stamped{Name: "a"}, "stamped.Name cannot be written as JSON: it would be lost, since the embedded time.Time"},
		{loop, "contains itself"},
		{knot, "contains itself"},
		{nested(MaxDepth + 1), "levels deep"},
		{json.RawMessage(strings.Repeat("[", 10_000) + strings.Repeat("]", 10_000)), "levels deep"},
	} {
		if _, err := Encode(c.value); err == nil || !strings.Contains(err.Error(), c.want) || len(err.Error()) > 600 {
			t.Errorf("case %d: got %v, want %q", i, err, c.want)
		}
	}
}

func TestWhatLosesNothingComesBack(t *testing.T) {
	type embedding struct {
		hidden
		sync.Mutex
		*Identity
	}
	type money struct{ Sum big.Int }
	for i, c := range []struct{ sent, want any }{
		{payment{Sum: 1, cache: map[string]int{"a": 1}}, payment{Sum: 1}},
		{sent: shadowing{ID: "a"}},
		{sent: &embedding{hidden: hidden{"a"}, Identity: &Identity{"b"}}},
		{sent: money{*big.NewInt(5)}},
		{sent: stamped{Time: time.Unix(5, 0).UTC()}},
		{sent: failure{errors.ErrUnsupported}},
		{&generated{struct{ info *int }{new(1)}, 1, []byte{1}, "a"}, &generated{Name: "a"}},
		{sent: nested(MaxDepth)},
		{sent: strings.Repeat(`[\"`, 3*MaxDepth)},
		{
			map[string]any{"id": 8123456789012345679, "round": 1767000000123457000, "small": 5, "exact": 1 << 60, "in": []any{-(1<<53 + 1), 0.1}},
			map[string]any{
				"id": json.Number("8123456789012345679"), "round": json.Number("1767000000123457000"), "small": 5.0, "exact": float64(1 << 60),
				"in": []any{json.Number("-9007199254740993"), 0.1},
			},
		},
		{sent: map[string]payment{"a": {Extra: 1.5, Next: &payment{Extra: json.Number("18446744073709551615")}}}},
	} {
		if c.want == nil {
			c.want = c.sent
		}
		read := reflect.New(reflect.TypeOf(c.sent))
		body, err := Encode(c.sent)
		if err = errors.Join(err, Decode(body, read.Interface())); err != nil || !reflect.DeepEqual(read.Elem().Interface(), c.want) {
			t.Errorf("case %d: %.200s was read as %.200v: %v", i, body, read.Elem(), err)
		}
	}
}

func TestALargeValueIsWrittenAsASmallOneIs(t *testing.T) {
	type parts struct {
		shadowing
		Text         string
		Bytes, None  []byte
		Array        [2]byte
		Wait         time.Duration
		Count        int `json:"count,string"`
		At           time.Time
		Sum          big.Int
		Keys         map[int]string
		Empty, Omit  []int `json:",omitempty"`
		Raw          json.RawMessage
		Extra, Other any
	}
	value := &parts{Text: strings.Repeat("<a>\n\u2028\x01", largeBody), Bytes: []byte{1}, Keys: map[int]string{10: "a", 9: "b"}, Raw: []byte("[ 1 ]"), Extra: []any{1e21, 1e-7}}
	for _, value.Other = range []any{nil, json.Number("5")} {
		got, err := Encode(value)
		if want, _ := marshal(value); err != nil || string(got) != string(want) {
			t.Errorf("got …%s, want …%s: %v", got[max(len(got)-200, 0):], want[len(want)-200:], err)
		}
	}
	if _, err := EncodeWithin(value, largeBody); !reflect.DeepEqual(err, &TooLargeError{Size: len(value.Text) + 3}) {
		t.Errorf("got %v, want a refusal from the strings alone", err)
	}
}

func TestNumbersInAnAnyKeepTheirValueThroughManySteps(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		integer, float := random.Int64()>>random.IntN(20), math.Ldexp(random.Float64()-0.5, random.IntN(80))
		values := []any{integer, float}
		for range 2 {
			body, err := Encode(values)
			if values = nil; errors.Join(err, Decode(body, &values)) != nil {
				t.Fatal(err)
			}
		}
		f, isFloat := values[0].(float64)
		if values[1] != float || isFloat && int64(f) != integer || !isFloat && values[0] != json.Number(strconv.FormatInt(integer, 10)) {
			t.Fatalf("%d and %v became %#v", integer, float, values)
		}
	}
}

func TestATypeAloneShowsSomeMistakes(t *testing.T) {
	type twins struct {
		Identity
		Other
	}
	for typ, want := range map[reflect.Type]string{
		reflect.TypeFor[struct{ Prices []amount }](): ".Prices cannot be written as JSON: codec.amount has no exported field",
		reflect.TypeFor[struct{ Done chan int }]():   ".Done ",
		reflect.TypeFor[map[Identity]int]():          "no form for",
		reflect.TypeFor[twins]():                     "twins.Identity.ID cannot be written as JSON: it has the same JSON name as Other.ID",
		reflect.TypeFor[error]():                     "concrete type",
		reflect.TypeFor[*payment]():                  "",
		reflect.TypeFor[shadowing]():                 "",
		reflect.TypeFor[struct{ _ [0]func() }]():     "",
		reflect.TypeFor[generated]():                 "",
		reflect.TypeFor[any]():                       "",
	} {
		if err := Check(typ); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", typ, err, want)
		}
	}
}

// renamed reads a former name of its field too.
type renamed struct{ Name string }

func (r *renamed) UnmarshalJSON(text []byte) error {
	var both struct{ Name, Former string }
	err := json.Unmarshal(text, &both)
	r.Name = both.Name + both.Former
	return err
}

func TestAnEditKeepsTheFieldsThatItDoesNotKnow(t *testing.T) {
	type line struct{ N int }
	type order struct {
		Note  string          `json:",omitempty"`
		To    *line           `json:",omitempty"`
		From  line            `json:",omitzero"`
		Lines []line          `json:",omitempty"`
		ByKey map[string]line `json:",omitempty"`
		Extra map[string]any  `json:",omitempty"`
		Own   *renamed        `json:",omitempty"`
	}
	const lines = `{"Lines":[{"N":1,"x":"a"},{"N":2,"x":"b"},{"N":1,"x":"c"}]}`
	for _, c := range []struct {
		stored string
		change func(*order)
		want   string
	}{
		{`{"Note":"a"}`, func(o *order) { o.Note = "b" }, `{"Note":"b"}`},
		{`{ "note": "a", "New": [8123456789012345679] }`, func(o *order) { o.Note = "" }, `{"New":[8123456789012345679]}`},
		{`{"to":{"N":1,"x":2}}`, func(o *order) { o.To.N++ }, `{"To":{"x":2,"N":2}}`},
		{`{"To":{"N":1,"x":2}}`, func(o *order) { o.To = nil }, `{}`},
		{`{"From":{"N":0,"x":2}}`, func(*order) {}, `{"From":{"N":0,"x":2}}`},
		{`{"From":{"N":0,"x":2}}`, func(o *order) { o.From.N = 1 }, `{"From":{"x":2,"N":1}}`},
		{`{"ByKey":{"a":{"N":1,"x":2},"b":{"x":3}}}`, func(o *order) { o.ByKey = map[string]line{"a": {2}, "c": {}} }, `{"ByKey":{"a":{"x":2,"N":2},"c":{"N":0}}}`},
		{`{"Extra":{"a":1,"b":{"c":2}},"x":1}`, func(o *order) { delete(o.Extra, "b") }, `{"x":1,"Extra":{"a":1}}`},
		{lines, func(o *order) { o.Lines = o.Lines[1:] }, `{"Lines":[{"x":"b","N":2},{"x":"c","N":1}]}`},
		{lines, func(o *order) { o.Lines = []line{{2}, {7}, {1}, {1}} }, `{"Lines":[{"x":"b","N":2},{"N":7},{"x":"a","N":1},{"x":"c","N":1}]}`},
		{lines, func(o *order) { o.Lines[1].N = 5 }, `{"Lines":[{"x":"a","N":1},{"N":5},{"x":"c","N":1}]}`},
		{`{"Own":{"Name":"a","x":1}}`, func(o *order) { o.Own.Name = "b" }, `{"Own":{"x":1,"Name":"b"}}`},
		{`{"Own":{"Former":"a"}}`, func(o *order) { o.Own.Name = "b" }, `{"Own":{"Name":"b"}}`},
	} {
		var o order
		edit, err := Open([]byte(c.stored), &o)
		if err != nil {
			t.Fatal(err)
		}
		c.change(&o)
		if got, err := edit.Encode(); err != nil || string(got) != c.want {
			t.Errorf("%s became %s, want %s: %v", c.stored, got, c.want, err)
		}
	}
}
