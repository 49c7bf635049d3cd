//go:build linux

package crash

import (
	"testing"

	"github.com/sagabus/sagabus/backend"
	_ "github.com/sagabus/sagabus/claimcheck/redis"
	_ "github.com/sagabus/sagabus/persistence/redis"
	_ "github.com/sagabus/sagabus/transport/rabbitmq"
	_ "github.com/sagabus/sagabus/transport/redis"
	_ "github.com/sagabus/sagabus/transport/servicebus"
)

// TestMain is the worker of the last release. buildRelease compiles it in that release's tree.
func TestMain(*testing.M) {
	actAsWorker(func(w *worker) (*backend.Backend, error) {
		return backend.Open(w.ctx, w.URL, w.options(w.logger)...)
	}, ofTheRelease)
}
