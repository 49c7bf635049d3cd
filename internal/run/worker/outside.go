package worker

import (
	"math"
	"time"

	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// Outside returns a worker with no routes that acts in a service's name, for an
// operator's tool that has none of the service's code.
func Outside(b *storage.Backend, service string, lease time.Duration) *Worker {
	sender := b.Sender(service)
	sender.ReplyTo = service
	return &Worker{
		Settings: Settings{LeaseTime: lease}, Service: service, Queue: service, PoisonQueue: service + names.PoisonSuffix,
		Backend: b, Sender: sender, Budget: NewMemoryBudget(math.MaxInt32),
	}
}
