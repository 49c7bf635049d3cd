// Package redis makes Redis a whole back end: queues, store and blobs. A blank
// import lets backend.Open and backend.FromEnv take redis:// and rediss:// URLs.
package redis

import (
	_ "github.com/sagabus/sagabus/claimcheck/redis"  // registers the blobs
	_ "github.com/sagabus/sagabus/persistence/redis" // registers the store
	_ "github.com/sagabus/sagabus/transport/redis"   // registers the queues
)
