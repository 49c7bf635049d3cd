package codec

import (
	"encoding/json"
	"fmt"
	"reflect"
	"testing"
	"time"
)

type (
	usualLine struct {
		Name  string `json:"name,omitempty"`
		Price float32
		Next  *usualLine
	}
	UsualStamp struct {
		At   time.Time
		Took time.Duration
	}
	// usualOrder has each kind of field that is read in one pass.
	usualOrder struct {
		UsualStamp
		ID      string `json:"order_id"`
		Other   string `json:"Order_ID"` // names that differ only in case
		Count   int8
		Size    uint64
		Rate    float64
		IsPaid  *bool
		Photo   []byte
		Code    [2]byte
		Lines   []usualLine
		ByName  map[string]usualLine
		Nothing struct{}
		Skipped string `json:"-"`
	}
)

func FuzzDecodeAgreesWithTheStandardLibrary(f *testing.F) {
	if planOf(reflect.TypeFor[*usualOrder]()).holdsUnusual() {
		f.Fatal("the order is not read in one pass")
	}
	for _, seed := range []string{
		`{"order_id":"a","Order_ID":"b","Count":-3,"Size":18446744073709551615,"Rate":1e-7,"IsPaid":true,"Photo":"AQI=","Code":[1,2,3]}`,
		`{"at":"2026-01-02T03:04:05.6+01:00","took":5,"order_id":"\ud800\u00e9","ORDER_ID":null,"orderid":"x","Skipped":"x","-":"y"}`,
		`{"Lines":[{"name":"a","Price":1.5},null],"lines":[{"Next":{"NAME":"b"}}],"ByName":{"k":{"name":"c"},"k":{"Price":2}}}`,
		`{"At":"2026-01-02T3:04:05,1Z","Photo":"AQ\nI=","Nothing":{"a":[]},"ſize":1,"IsPaid":null}`, "{\"order_ID\":\"\xff\"} ",
		`{"Count":128}`, `{"Count":1.0}`, `{"Size":-0}`, `{"Rate":1e999}`, `{"Photo":[1,2]}`, `{"Code":"AQI="}`, `{"At":null}`, `[]`, `null`, `{} {}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		var got, want usualOrder
		err, wantErr := Decode(body, &got), json.Unmarshal(body, &want)
		if fmt.Sprint(err) != fmt.Sprint(wantErr) || err == nil && !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v; want %+v, %v", got, err, want, wantErr)
		}
	})
}
