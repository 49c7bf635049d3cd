package control

import (
	"context"
	"fmt"

	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/internal/store/catalog"
)

// Pause has every process of a service stop taking messages.
func (c *Controller) Pause(ctx context.Context, service string) error {
	service, err := c.storedService(service)
	if err != nil {
		return fmt.Errorf("a pause is kept in the store: %w", err)
	}
	if names.IsTemporary(service) {
		return inspect.Invalid("%s is a temporary queue and cannot be paused: stop the process that owns it", service)
	}
	if _, err := c.inspector.Services(ctx, service); err != nil {
		return err
	}
	return catalog.SetPause(ctx, c.backend, service)
}

// Resume ends a pause, and reports whether there was one.
func (c *Controller) Resume(ctx context.Context, service string) (wasPaused bool, err error) {
	if service, err = c.storedService(service); err != nil {
		return false, fmt.Errorf("a pause is kept in the store: %w", err)
	}
	pause, err := catalog.LoadPause(ctx, c.backend, service)
	if err == nil && pause == nil {
		_, err = c.inspector.Services(ctx, service) // a typo must not pass for success
		return false, err
	}
	return true, catalog.EndPause(ctx, c.backend, service)
}
