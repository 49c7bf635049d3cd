package service

import (
	"context"
	"fmt"
	"path"
	"reflect"
	"regexp"
	"runtime"
	"strings"

	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/run/worker"
)

// IsMissing notes the mistake of a nil handler, and reports whether it is one.
func IsMissing[M any](w *Wiring, handler any) bool {
	return IsNil(handler) && w.Fail(fmt.Errorf("the handler for %s is nil: pass one", reflect.TypeFor[M]()))
}

// AddHandler routes M to a handler of any kind.
func AddHandler[M any, O ~func(*worker.Route)](w *Wiring, defaultName string, run func(context.Context, *worker.Attempt) error, opts []O) {
	route := &worker.Route{Name: defaultName, Run: run}
	for _, opt := range opts {
		opt(route)
	}
	w.Fail(names.Text("a handler's name", route.Name))
	w.AddRoute(reflect.TypeFor[M](), route, route.Name == defaultName)
}

// TypeName is the default name of a handler that is a value.
func TypeName(handler any) string {
	name, _, _ := strings.Cut(names.Base(reflect.TypeOf(handler)).String(), "[")
	return name
}

var closureName = regexp.MustCompile(`\.func\d+|\[`)

// FuncName is the default name of a handler that is a function. It avoids the
// compiler's names for closures, which change with the code around them and with inlining.
func FuncName(f any) string {
	name := runtime.FuncForPC(reflect.ValueOf(f).Pointer()).Name()
	if closureName.MatchString(name) {
		return "func"
	}
	return strings.TrimSuffix(path.Base(name), "-fm")
}
