package rig

import (
	"errors"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/test/internal/intercept"
)

// ErrInjected is what a scenario's storage failures return.
var ErrInjected = errors.New("an injected storage failure")

// Call is a driver call on its way.
type Call = intercept.Call

// Intercepted opens the back end as a process of its own whose driver calls all
// pass through the interceptor.
func (r *Rig) Intercepted(around intercept.Interceptor) *backend.Backend {
	b := *seam.Open(r.Open())
	b.Transport = intercept.Transport(b.Transport, around)
	b.Store = intercept.Store(b.Store, around)
	b.Blobs = intercept.Blobs(b.Blobs, around)
	b.Process = new(storage.Process)
	return seam.Wrap[backend.Backend](&b)
}

// Watched is Intercepted, with a list of the calls of one name as they begin.
func (r *Rig) Watched(name string) (*backend.Backend, *List[Call]) {
	calls := new(List[Call])
	return r.Intercepted(func(c Call, do func() error) error {
		if c.Name == name {
			calls.Add(c)
		}
		return do()
	}), calls
}
