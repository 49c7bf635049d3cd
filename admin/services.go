package admin

import "context"

// Pause has every process of a service stop taking messages within 5 seconds. They
// finish those that are running, and sends still arrive. It holds through restarts
// until [Client.Resume], and works for work queues too. It needs a store.
func (c *Client) Pause(ctx context.Context, service string) error {
	return c.controller.Pause(ctx, service)
}

// Resume ends a pause within 5 seconds. For a service that is not paused it does nothing.
func (c *Client) Resume(ctx context.Context, service string) error {
	_, err := c.controller.Resume(ctx, service)
	return err
}

// Purge deletes the messages that wait for a service, in its queue and in the store,
// and frees their blobs. It returns how many, also beside an error, and is safe to repeat.
//
// Sagas keep their timeouts and undo messages. Messages that a process holds stay too,
// so pause the service first. Azure Storage, Service Bus and RabbitMQ keep the scheduled
// ones, which cannot be reached before they are due.
func (c *Client) Purge(ctx context.Context, service string) (int, error) {
	purged, err := c.controller.Purge(ctx, service, nil)
	return purged.Removed, err
}
