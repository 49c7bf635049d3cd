package names

import (
	"fmt"
	"reflect"
	"strings"

	"github.com/sagabus/sagabus/internal/interop/afbus"
)

// AFBusSource starts the source of every message that came in AFBus's format.
const AFBusSource = "afbus:"

// AFBusType returns the .NET type that a message type declares itself to be,
// with its assembly, or "" if it declares none.
func AFBusType(t reflect.Type) (name string, err error) {
	declared, ok := reflect.New(Base(t)).Interface().(interface{ AFBusType() string })
	if !ok {
		return "", nil
	}
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%s.AFBusType panics on a zero value: return a constant from it: %v", t, cause)
		}
	}()
	name = strings.TrimSpace(declared.AFBusType())
	if class, assembly := afbus.SplitType(name); class == "" || assembly == "" {
		return "", fmt.Errorf(`the AFBusType of %s is %.120q: return "Namespace.Class, Assembly"`, t, name)
	}
	return name, Text("the AFBusType of "+t.String(), name)
}
