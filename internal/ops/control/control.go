// Package control is what an operator does to a service or a saga, written once for
// the admin package, the command and the dashboard. Package inspect looks; this one acts.
package control

import (
	"cmp"
	"fmt"

	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// Controller acts on one back end. It is safe for concurrent use.
type Controller struct {
	backend   *storage.Backend
	inspector *inspect.Inspector
}

// New returns a controller that looks through an inspector of the same back end.
func New(b *storage.Backend, in *inspect.Inspector) *Controller {
	return &Controller{backend: b, inspector: in}
}

// storedService folds the name of a service, for a control that needs the store.
func (c *Controller) storedService(name string) (string, error) {
	if err := cmp.Or(c.backend.Err, c.backend.NeedStore()); err != nil {
		return "", err
	}
	folded, err := names.Service(c.backend.Prefix, name)
	if err != nil {
		return "", inspect.Invalid("%w", err)
	}
	return folded, nil
}

// Confirmation is what to ask before something that cannot be taken back.
type Confirmation struct {
	Question string
	// Details are sentences that name what will be touched.
	Details []string
	// Run is the run of a saga that the question is about.
	Run string
}

func (c *Confirmation) add(format string, args ...any) {
	c.Details = append(c.Details, fmt.Sprintf(format, args...))
}
