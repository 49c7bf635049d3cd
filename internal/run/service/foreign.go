package service

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/sagabus/sagabus/internal/interop/afbus"
	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/send/foreign"
)

// AcceptPlain makes t the type of the messages that have no envelope.
func (w *Wiring) AcceptPlain(t reflect.Type, isVerbatim bool) {
	if w.plain != nil {
		w.Fail(fmt.Errorf("both %s and %s are the service's plain message: keep one, since such a message names no type", w.plainType, t))
		return
	}
	w.plainType = names.Base(t)
	if name, err := w.wireName(t); !w.Fail(err) {
		w.plain = &foreign.Plain{Type: name, Shape: collect.ShapeOf(t), IsVerbatim: isVerbatim}
	}
}

// wireName lets the plain message be of a type with no name, such as string.
func (w *Wiring) wireName(t reflect.Type) (string, error) {
	if t != nil && names.Base(t) == w.plainType && w.plainType.PkgPath() == "" {
		return collect.TypePlain, nil
	}
	return names.Message(t)
}

// routeForeign sends .NET's names for types to the routes of those types.
func (w *Wiring) routeForeign() {
	if w.plain != nil && len(w.routes[w.plain.Type])+len(w.fallback) == 0 {
		w.Fail(fmt.Errorf("nothing handles %s, the service's plain message: register a handler or a saga step for it", w.plainType))
	}
	for _, name := range slices.Sorted(maps.Keys(w.types)) {
		t := w.types[name]
		qualified, err := names.AFBusType(t)
		if class, _ := afbus.SplitType(qualified); !w.Fail(err) && class != "" && len(w.routes[name]) > 0 && w.claim(class, t) {
			w.routes[class] = w.routes[name]
		}
	}
}
