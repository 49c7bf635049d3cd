package azure

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/sagabus/sagabus/internal/driver/backoff"
)

// Azure holds a deleted name for 40 seconds or more.
const createPatience = 2 * time.Minute

// Resource is a queue, table or container that is created on first use.
type Resource struct {
	// Kind is "queue", "table" or "container".
	Kind, Name string
	// IsMissing recognises the error of a request that found no such resource.
	IsMissing func(error) bool
	Create    func(context.Context) error
	// NotFound, if not nil, is wrapped by the error that NoCreate causes.
	NotFound error
}

// Use makes a request, and if its resource is missing creates that and repeats
// the request. A resource that exists costs nothing more. The SDK's errors come
// back as they are, for [Explain].
func (a *Account) Use(ctx context.Context, r Resource, request func() error) error {
	giveUp := time.Now().Add(createPatience)
	pauses := backoff.Policy{First: 100 * time.Millisecond, Longest: 3 * time.Second}
	for creations := 0; ; creations++ {
		err := request()
		if err == nil || !r.IsMissing(err) {
			return err
		}
		if a.noCreate {
			return &explained{cause: r.NotFound, text: fmt.Sprintf(
				"the %s does not exist and NoCreate is set; create it (az storage %[1]s create --name %s) or drop NoCreate", r.Kind, r.Name)}
		}
		if creations > 0 && !backoff.Sleep(ctx, pauses.Pause(creations)) {
			return fmt.Errorf("waiting for the %s, which may still be being deleted: %w", r.Kind, ctx.Err())
		}
		// A conflict means that another caller was faster, or that a deletion is under way.
		createErr := r.Create(ctx)
		if status, _ := Answer(createErr); createErr != nil && (status != http.StatusConflict || time.Now().After(giveUp)) {
			return Explain("create the missing "+r.Kind, createErr)
		}
		if time.Now().After(giveUp) {
			return Explain("use the new "+r.Kind, err)
		}
	}
}
