package names

import (
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestServiceNames(t *testing.T) {
	long := strings.Repeat("a", 56)
	for _, c := range []struct{ prefix, name, want string }{
		{"", " Order-Desk2\r\n", "order-desk2"}, {"", long, long}, {"", long + "-poison", long + "-poison"},
		{"", long + "a", ""}, {"dev", long[:53], ""}, {"dev", long[:52], long[:52]},
		{"", "ab", ""}, {"", "a--b", ""}, {"", "-ab", ""}, {"", "ab-", ""}, {"", "a_b", ""}, {"", "a.b", ""}, {"", "größe", ""},
	} {
		if got, err := Service(c.prefix, c.name); got != c.want || (err == nil) != (c.want != "") {
			t.Errorf("%q under %q: got %q, %v", c.name, c.prefix, got, err)
		}
	}
}

type (
	plain               struct{}
	byValue             struct{}
	byPointer           struct{}
	generic[T any]      struct{ _ T }
	namedGeneric[T any] struct{ _ T }
	blank               struct{}
)

func (byValue) MessageName() string         { return "shop.Value" }
func (*byPointer) MessageName() string      { return "shop.Pointer" }
func (namedGeneric[T]) MessageName() string { return "shop.Generic" }
func (blank) MessageName() string           { return "" }

func TestWireNames(t *testing.T) {
	for _, c := range []struct {
		msg  any
		want string
	}{
		{plain{}, "names.plain"}, {&plain{}, "names.plain"}, {time.Second, "time.Duration"},
		{byValue{}, "shop.Value"}, {&byValue{}, "shop.Value"}, {byPointer{}, "shop.Pointer"}, {&byPointer{}, "shop.Pointer"},
		{namedGeneric[int]{}, "shop.Generic"},
		{generic[int]{}, ""}, {blank{}, ""}, {"text", ""}, {[]plain{}, ""}, {struct{}{}, ""}, {nil, ""},
	} {
		if got, err := Message(reflect.TypeOf(c.msg)); got != c.want || (err == nil) != (c.want != "") {
			t.Errorf("%T: got %q, %v", c.msg, got, err)
		}
	}
}
