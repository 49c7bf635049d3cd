package collect

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/sagabus/sagabus/internal/message/envelope"
)

// ErrFinished reports a send that came after its handler returned.
var ErrFinished = errors.New("the handler has returned, so its Bus sends no more: send before returning, or use package sendonly")

// Incoming is the message that a handler is running for.
type Incoming struct {
	Envelope *envelope.Envelope
	Body     []byte
	Attempt  int
	// Deliveries, EnqueuedAt, DroppedAt and LeasedUntil come from the transport.
	Deliveries                         int
	EnqueuedAt, DroppedAt, LeasedUntil time.Time
}

// Collector gathers the effects of one run of one handler.
type Collector struct {
	Sender *Sender
	// In is nil outside a handler.
	In      *Incoming
	Handler string
	// Saga is nil outside a saga step.
	Saga *Saga

	mu       sync.Mutex
	ctx      context.Context
	logger   *slog.Logger
	sends    []Send
	ordinals map[[2]string]int
	finished bool
}

// SetContext sets the context that hooks get.
func (c *Collector) SetContext(ctx context.Context) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ctx = ctx
}

func (c *Collector) context() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx == nil {
		return context.Background()
	}
	return c.ctx
}

// Logger returns the sender's logger with the incoming message's attributes.
func (c *Collector) Logger() *slog.Logger {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.logger == nil {
		c.logger = LoggerIn(c.ctx, c.Sender.Logger)
		if c.In != nil {
			c.logger = LoggerFor(c.logger, c.In.Envelope).With("handler", c.Handler)
		}
	}
	return c.logger
}

// LoggerFor adds what identifies a message to a logger.
func LoggerFor(l *slog.Logger, e *envelope.Envelope) *slog.Logger {
	return l.With("message_type", e.Type, "message_id", e.ID, "correlation_id", Correlation(e))
}

// Correlation returns the id of the conversation that a message belongs to.
func Correlation(e *envelope.Envelope) string {
	if e.CorrelationID != "" {
		return e.CorrelationID
	}
	return e.ID
}

// Change runs f under the collector's lock, unless the handler has returned.
func (c *Collector) Change(f func() error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.finished {
		return ErrFinished
	}
	return f()
}

// Add collects a send.
func (c *Collector) Add(s Send) error {
	return c.Change(func() error {
		c.sends = append(c.sends, s)
		return nil
	})
}

// Checkpoint returns a function that undoes all that is collected from now on.
func (c *Collector) Checkpoint() (rollBack func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	count, ordinals := len(c.sends), maps.Clone(c.ordinals)
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.sends, c.ordinals = c.sends[:count], ordinals
		if c.Saga != nil {
			c.Saga.Effects = Effects{}
		}
	}
}

// Sends returns what has been collected so far.
func (c *Collector) Sends() []Send {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.sends
}

// Finish refuses further sends and returns those collected.
func (c *Collector) Finish() []Send {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.finished = true
	return c.sends
}

// nextID gives a send the same id each time that the handler runs for one message,
// so that receivers can recognise the sends of a retry as duplicates.
func (c *Collector) nextID(destination, messageType string) string {
	if c.In == nil {
		return c.Sender.NewID()
	}
	var run envelope.Address
	if c.Saga != nil {
		run = c.Saga.Address
	}
	return envelope.Derive(c.In.Envelope.Identity(), c.Sender.Source, c.Handler, run.Instance, run.Run,
		destination, messageType, fmt.Sprint(c.nextOrdinal(destination, messageType)))
}

// nextOrdinal counts the sends of one kind to one destination, from 1.
func (c *Collector) nextOrdinal(destination, kind string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ordinals == nil {
		c.ordinals = map[[2]string]int{}
	}
	stream := [2]string{destination, kind}
	c.ordinals[stream]++
	return c.ordinals[stream]
}
