package envelope

import (
	"bytes"
	"encoding/json"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"
)

const minimal = `{"specversion":"1.0","id":"1","source":"s","type":"t"`

// The file is a stored format: add another beside it, and never change it.
func TestAnEnvelopeOfFormat1IsReadWhole(t *testing.T) {
	raw, err := os.ReadFile("testdata/v1.json")
	if err != nil {
		t.Fatal(err)
	}
	got, err := Parse(raw)
	if err != nil {
		t.Fatal(err)
	}
	at := func(hour int) time.Time { return time.Date(2026, 12, 25, hour, 0, 0, 0, time.UTC) }
	want := &Envelope{
		Attributes: Attributes{
			ID: "42", Source: "orders", Type: "payment.Pay", Subject: "order/42", Time: at(1), ContentType: "application/json",
			CorrelationID: "40", CausationID: "41", ExpiresAt: at(2), Session: "account", TraceParent: "00-1-2-01", TraceState: "a=b", ReplyTo: "web",
			DataRef: "sagabus:messages/7", DataSize: 9, Encoding: "headers", DueAt: at(3), Cancellable: true, Topic: "sales", InReplyTo: "39",
			Receipt: ReceiptAlways, To: Address{"pay", "k", "r1"}, ReplySaga: Address{"order", "k", "r2"}, Only: "saga:pay", Deferrals: 2, Via: "a b",
		},
		Headers: map[string]string{"Tenant": "north"}, Data: []byte(`{"Sum": 1}`),
		Progress: Progress{
			Seen: 3, Suspect: true, Deaths: 1, Retried: true, HandedOn: true, Waiting: Waiting{"unknown", time.Second},
			Handlers: map[string]Handler{"mail": {Done: true}, "pay": {Attempts: 5, Due: at(4), Waiting: Waiting{"early", 5}, Error: "declined"}},
		},
		Failure:  &Failure{Error: "declined", Service: "payments", Handler: "pay", Attempts: 5, Time: at(5), Done: []string{"mail"}},
		original: raw,
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestEveryFieldSurvivesTheWire(t *testing.T) {
	at := time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC)
	want := &Envelope{
		Headers: map[string]string{"X-\"ü\"": "<a>\n"}, Data: []byte(`{"a":1}`),
		Progress: Progress{Seen: 2, Suspect: true, Handlers: map[string]Handler{"h": {Attempts: 1, Due: at, Waiting: Waiting{"lock", 5}}}},
		Failure:  &Failure{Error: "e", Service: "s", Attempts: 5, Time: at, Done: []string{"g"}},
	}
	attributes := reflect.ValueOf(&want.Attributes).Elem()
	for i := range attributes.NumField() {
		for _, value := range []any{attributes.Type().Field(i).Name, i, true, at, Address{"a", "b", "c"}} {
			if reflect.TypeOf(value) == attributes.Field(i).Type() {
				attributes.Field(i).Set(reflect.ValueOf(value))
			}
		}
	}
	raw, err := want.MarshalJSON()
	if err != nil {
		t.Fatal(err)
	}
	got, err := Parse(raw)
	if err != nil {
		t.Fatal(err)
	}
	if got.original = nil; !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestRefusalsNameTheCause(t *testing.T) {
	for raw, cause := range map[string]string{
		``:                                 "not a CloudEvents JSON envelope",
		`null`:                             "specversion",
		`{"specversion":"0.3"}`:            `"0.3"`,
		`{"specversion":"1.0","id":"1"}`:   `"source"`,
		minimal + `,"sagabus":2,"time":1}`: "upgrade Sagabus",
		minimal + `,"time":1,"sagabus":2}`: "upgrade Sagabus",
		minimal + `,"sbfailure":"["}`:      `"sbfailure"`,
		minimal + `,"sbto":"a/b:c/d"}`:     "address",
	} {
		if _, err := Parse([]byte(raw)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want an error with %s", raw, err, cause)
		}
	}
}

func TestARefusalQuotesNothingOfTheBody(t *testing.T) {
	if _, err := Parse([]byte(minimal + `,"data":{"secret":[1,}}`)); err == nil || strings.Contains(err.Error(), "secret") {
		t.Errorf("got %v", err)
	}
}

func TestABodyInARecordKeepsItsCharacters(t *testing.T) {
	const body = "\"<&>\u2028\u2029\xff\\u0041\""
	stored, err := Marshal([]*Envelope{{Data: []byte(body)}})
	if err != nil || !bytes.Contains(stored, []byte(body)) {
		t.Errorf("got %q, %v", stored, err)
	}
}

func TestAByteOrderMarkAndLineEndsAreIgnored(t *testing.T) {
	if e, err := Parse([]byte("\ufeff\r\n" + minimal + "}\r\n")); err != nil || e.ID != "1" {
		t.Errorf("got %+v, %v", e, err)
	}
}

// Handled marks are stored under these ids, so they may never change.
func TestDerivedIDsAreFixed(t *testing.T) {
	if got := Derive("a", "bc"); got != "ea1cc672-b17a-8c99-9273-503a298965ef" || got == Derive("ab", "c") {
		t.Errorf("got %s", got)
	}
}

// FuzzParse checks that an envelope is read as encoding/json reads it, and can be
// written back with the same identity and body, as a retry or the poison queue must.
func FuzzParse(f *testing.F) {
	for _, rest := range []string{
		`}`, `,"data":{"a" : [1]}}`, `,"data_base64":"AP8="}`, `,"data":1,"data_base64":"AP8="}`, `,"ſource":"x","ıd":"y","extra":{}}`,
		`,"headers":"{\"a\":\"b\"}","sbto":"a/b/c"}`, `,"sbprogress":"{\"handlers\":{\"h\":{\"done\":true}}}"}`, `,"time":"2026-01-01T00:00:00+24:00"}`,
		`,"data":null,"Subject":null}`, `,"reply_to":"a","REPLYTO":"b"}`, ",\"subject\":\"\xff\\ud800\"}", `}}`,
	} {
		f.Add([]byte(minimal + rest))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		var ours, standard wire
		err, standardErr := Unmarshal(raw, &ours), json.Unmarshal(raw, &standard)
		if (err == nil) != (standardErr == nil) || err == nil && !reflect.DeepEqual(ours, standard) {
			t.Errorf("%s was read as %+v (%v), and by encoding/json as %+v (%v)", raw, ours, err, standard, standardErr)
		}
		first, err := Parse(raw)
		if err != nil {
			return
		}
		written, err := first.MarshalJSON()
		if err != nil {
			return // the worker then poisons the original bytes
		}
		second, err := Parse(written)
		if err != nil || !json.Valid(written) {
			t.Fatalf("%s was written as %s: %v", raw, written, err)
		}
		if second.Identity() != first.Identity() || second.Type != first.Type || !bytes.Equal(second.Data, first.Data) {
			t.Errorf("%s changed into %s", raw, written)
		}
	})
}
