package streams

import (
	"errors"
	"reflect"
	"strings"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/interop/bindings"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// Declare reads the bindings of a handler, and checks their names against the blob store's rules.
func Declare(message, streams reflect.Type, expand func(string) (string, error)) (bindings.Set, error) {
	return bindings.Declare(message, streams, func(container, sample string) (_ string, err error) {
		if container, err = expand(container); err == nil {
			_, err = locate("", container, sample)
		}
		return container, err
	})
}

func keyOf(prefix string, b bindings.Binding, message reflect.Value) (claimcheck.Key, error) {
	name, err := b.Name(message)
	if err != nil {
		return claimcheck.Key{}, err
	}
	return locate(prefix, b.Container, name)
}

// Locate returns the key of the blob at "container/name".
func Locate(b *storage.Backend, path string) (claimcheck.Key, error) {
	container, name, _ := strings.Cut(path, "/")
	container, err := b.Sender("").Expand(container)
	if err = errors.Join(err, b.Err); err != nil {
		return claimcheck.Key{}, err
	}
	return locate(b.Prefix, container, name)
}

func locate(prefix, container, name string) (claimcheck.Key, error) {
	container, err := names.Container(prefix, container)
	if container == "sagabus" {
		err = errors.New("the container sagabus holds the bus's own blobs: use another")
	}
	return claimcheck.Key{Container: names.Queue(prefix, container), Name: name}, errors.Join(err, names.Blob(name))
}
