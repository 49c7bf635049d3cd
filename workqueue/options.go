package workqueue

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/internal/run/service"
)

// Option configures a [Queue] or a [PullQueue]. A bad value, or an option of the
// other kind of queue, is reported by every call that uses the queue.
type Option func(*settings)

type kind string

const (
	jobQueue  kind = "workqueue.New"
	pullQueue kind = "workqueue.NewPullQueue"
)

type format int

const (
	enveloped format = iota
	bare
	bareBase64
)

type settings struct {
	service.Config
	kind             kind
	keep, idle       time.Duration
	format           format
	receiveAndDelete bool
	mistake          error
}

func configure(k kind, opts []Option) settings {
	s := settings{Config: service.Defaults(), kind: k, keep: 24 * time.Hour}
	if k == pullQueue {
		WithRetryDelay(time.Second)(&s)
		WithMaxRetries(4)(&s)
	} else {
		s.PoisonExpired = true // a job ends completed or poisoned
	}
	for _, opt := range opts {
		opt(&s)
	}
	return s
}

// option returns an Option for one kind of queue, or for both if that is empty.
func option(name string, only kind, set func(*settings), mistakes ...error) Option {
	return func(s *settings) {
		if cmp.Or(only, s.kind) != s.kind {
			s.mistake = errors.Join(s.mistake, fmt.Errorf("workqueue.%s is an option of %s: drop it", name, only))
		}
		s.mistake = errors.Join(s.mistake, errors.Join(mistakes...))
		set(s)
	}
}

// number is option for a value with a lower bound.
func number[T ~int | ~int64](name string, only kind, value, least T, set func(*settings)) Option {
	return option(name, only, set, service.AtLeast("workqueue."+name, value, least))
}

// WithBackend sets the back end, which the caller closes. By default the queue
// opens its own with [backend.FromEnv] on first use, and Close closes that.
func WithBackend(b *backend.Backend) Option { return func(s *settings) { s.Backend = b } }

// WithMaxPollInterval sets the longest pause between two looks at an empty queue,
// or for a result. The default is 3 seconds.
func WithMaxPollInterval(d time.Duration) Option {
	return number("WithMaxPollInterval", "", d, time.Millisecond, func(s *settings) { s.MaxPoll = d })
}

// WithLease sets how long the messages of a process that has died stay out of
// reach. A lease is renewed while its message is held. The default is 30 seconds.
func WithLease(d time.Duration) Option {
	return number("WithLease", "", d, 100*time.Millisecond, func(s *settings) { s.LeaseTime = d })
}

// WithMaxRetries sets how often a failed job or a nacked message comes again
// before it is set aside. The default is 19 for jobs, which makes 20 attempts in
// about an hour, and 4 for a pull queue.
func WithMaxRetries(n int) Option {
	return number("WithMaxRetries", "", n, 0, func(s *settings) { s.MaxAttempts = max(n, n+1) })
}

// WithRetryDelay sets the pause before each retry. By default a pull queue waits
// a second, and the pause of a job doubles from a second up to five minutes.
func WithRetryDelay(d time.Duration) Option {
	return number("WithRetryDelay", "", d, 0, func(s *settings) { s.Backoff = func(int) time.Duration { return d } })
}

// WithConcurrency sets how many jobs one [Queue.Run] runs at once. The default
// is 32.
func WithConcurrency(n int) Option {
	return number("WithConcurrency", jobQueue, n, 1, func(s *settings) { s.Concurrency = n })
}

// WithTimeLimit ends a job's context after d. The error that it then returns
// spends an attempt. By default there is no limit.
func WithTimeLimit(d time.Duration) Option {
	return number("WithTimeLimit", jobQueue, d, 0, func(s *settings) { s.TimeLimit = d })
}

// WithKeepCompleted sets how long a job that this queue's worker completes is
// kept at least, counted from the end of its uniqueness window if that is later.
// Running workers delete it some minutes after. The default is 24 hours.
func WithKeepCompleted(d time.Duration) Option {
	return number("WithKeepCompleted", jobQueue, d, time.Millisecond, func(s *settings) { s.keep = d })
}

// WithIdleTimeout ends a loop over [PullQueue.Messages] once it has waited d for
// a message. Time spent in the loop's body does not count. By default, and for
// zero, only the context ends it.
func WithIdleTimeout(d time.Duration) Option {
	return number("WithIdleTimeout", pullQueue, d, 0, func(s *settings) { s.idle = d })
}

// WithPrefetch sets how many messages a loop takes from the queue at a time. The
// default is 32, and more than 256 count as 256.
func WithPrefetch(n int) Option {
	return number("WithPrefetch", pullQueue, n, 1, func(s *settings) { s.Concurrency = min(n, 256) })
}

// WithDeadLetterQueue names the queue for messages that have used up their
// retries or cannot be decoded. The default is "<name>-poison".
func WithDeadLetterQueue(name string) Option {
	return option("WithDeadLetterQueue", pullQueue, func(s *settings) { s.PoisonQueue = strings.TrimSpace(name) })
}

// WithReceiveAndDelete removes each message just before the loop gets it, so a
// crash loses that one. Ack and Nack then return [ErrSettled]. By default a
// message stays until it is acknowledged.
func WithReceiveAndDelete() Option {
	return option("WithReceiveAndDelete", pullQueue, func(s *settings) { s.receiveAndDelete = true })
}

// WithBare publishes and consumes bodies with no envelope and no encoding, and
// uses the queue's name exactly as given. A body must fit the transport. By
// default messages are CloudEvents envelopes.
func WithBare() Option {
	return option("WithBare", pullQueue, func(s *settings) { s.format = bare })
}

// WithBareBase64 is [WithBare] with bodies in base64 on Storage Queues, as Azure
// Functions writes them and as binary data needs. Other transports take bytes as
// they are.
func WithBareBase64() Option {
	return option("WithBareBase64", pullQueue, func(s *settings) { s.format = bareBase64 })
}

// AddOption configures one [Queue.Add].
type AddOption func(*adding)

type adding struct {
	key     string
	window  time.Duration
	mistake error
}

// WithUniqueKey makes all adds with this key, from any process, one job with one
// result for the window after the first of them. They return that job's id, also
// if it has completed or is poisoned, and their inputs are ignored. Keys are
// compared byte for byte. It needs a store.
func WithUniqueKey(key string, window time.Duration) AddOption {
	return func(a *adding) {
		*a = adding{key: key, window: window, mistake: service.AtLeast("the window of workqueue.WithUniqueKey", window, time.Millisecond)}
		if key == "" {
			a.mistake = errors.New("workqueue.WithUniqueKey got an empty key: pass one, or drop the option")
		}
	}
}
