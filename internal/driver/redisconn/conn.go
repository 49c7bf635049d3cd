// Package redisconn is the connection that the three Redis drivers share. It
// reaches one server, a Sentinel group or a cluster, and sends concurrent
// commands in one pipeline per node.
//
// The client repeats a pipeline whose response was lost, so every command must
// be safe to run twice. Arguments are strings and numbers, never a caller's
// byte slice, because a command can outlive a cancelled call.
package redisconn

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/sagabus/sagabus/internal/driver/drivers"
)

// format is part of every key. A release that changes the layout also writes
// its number to the key PREFIX:format, which turns older releases away.
const format = "1"

// Conn is safe for concurrent use. Its methods return when their context ends,
// which the client alone does only for a deadline.
type Conn struct {
	// Prefix starts every key and channel.
	Prefix string

	client    redis.UniversalClient
	pipelines Batcher[*redis.Cmd]
	life      context.Context
	end       context.CancelFunc
}

// Open connects, and checks the credentials, the stored format and the settings of
// every primary. It fails while a primary is down, so none goes unchecked.
func Open(ctx context.Context, url string, s drivers.Settings) (*Conn, error) {
	at, err := parseURL(url, s.TLS)
	if err != nil {
		return nil, err
	}
	c := &Conn{
		Prefix: at.prefix + ":v" + format + ":",
		client: redis.NewUniversalClient(at.UniversalOptions),
	}
	c.life, c.end = context.WithCancel(context.Background())
	c.pipelines.Flush = c.flush
	if err := c.check(ctx, at); err != nil {
		_ = c.Close()
		return nil, fmt.Errorf("open Redis at %s: %w", at.Addrs[0], err)
	}
	return c, nil
}

func (c *Conn) check(ctx context.Context, at *address) error {
	err := c.eachNode(ctx, func(ctx context.Context, node *redis.Client) error {
		info, err := node.Info(ctx).Result()
		switch {
		case isForbidden(err):
			return nil // Warnings reports that the settings are unknown
		case err != nil:
			return err
		case !at.IsClusterMode && infoField(info, "cluster_enabled") == "1":
			return errors.New("the server is part of a cluster; add cluster=true to the URL")
		}
		err = refuseRisks(info, at.acceptedRisks)
		if err != nil && at.IsClusterMode {
			err = fmt.Errorf("the node %s: %w", node.Options().Addr, err)
		}
		return err
	})
	if err != nil {
		return err
	}
	stored, err := c.Do(ctx, "GET", at.prefix+":format").Text()
	switch {
	case errors.Is(err, redis.Nil):
		return nil
	case err == nil && stored != format:
		return fmt.Errorf("the data has format %.20q and this build reads format %s; upgrade Sagabus", stored, format)
	}
	return err
}

// Close ends all calls and subscriptions. Closing again does nothing.
func (c *Conn) Close() error {
	c.end()
	if err := c.client.Close(); !errors.Is(err, redis.ErrClosed) {
		return err
	}
	return nil
}

// Closed is closed by Close.
func (c *Conn) Closed() <-chan struct{} { return c.life.Done() }

// Do runs a command whose first argument is its key.
func (c *Conn) Do(ctx context.Context, command, key string, args ...any) *redis.Cmd {
	return c.send(ctx, key, append([]any{command, key}, args...))
}

// Script is Lua that the server caches.
type Script struct{ source, hash string }

// NewScript joins the parts of a script.
func NewScript(parts ...string) Script {
	source := strings.Join(parts, "\n")
	return Script{source, redis.NewScript(source).Hash()}
}

// Run runs a script. Its keys, one at least, must share a hash tag.
func (c *Conn) Run(ctx context.Context, s Script, keys []string, args ...any) *redis.Cmd {
	run := func(command, script string) *redis.Cmd {
		all := append(make([]any, 0, 3+len(keys)+len(args)), command, script, len(keys))
		for _, key := range keys {
			all = append(all, key)
		}
		return c.send(ctx, keys[0], append(all, args...))
	}
	cmd := run("EVALSHA", s.hash)
	if redis.HasErrorPrefix(errors.Unwrap(cmd.Err()), "NOSCRIPT") {
		return run("EVAL", s.source)
	}
	return cmd
}

func (c *Conn) send(ctx context.Context, key string, args []any) *redis.Cmd {
	bytes := 0
	for _, arg := range args {
		text, _ := arg.(string)
		bytes += len(text)
	}
	cmd := redis.NewCmd(c.life, args...)
	if err := c.pipelines.Add(ctx, c.lane(ctx, key), cmd, bytes).Wait(); err != nil {
		return redis.NewCmdResult(nil, err)
	}
	cmd.SetErr(c.explain(cmd.Err()))
	return cmd
}

// lane keeps a node that is down from holding up the rest of its cluster.
func (c *Conn) lane(ctx context.Context, key string) string {
	if cluster, ok := c.client.(*redis.ClusterClient); ok {
		if node, err := cluster.MasterForKey(ctx, key); err == nil {
			return node.Options().Addr
		}
	}
	return ""
}

func (c *Conn) flush(_ string, cmds []*redis.Cmd) error {
	pipeline := c.client.Pipeline()
	for _, cmd := range cmds {
		_ = pipeline.Process(c.life, cmd) // only queues
	}
	_, err := pipeline.Exec(c.life)
	if cluster, ok := c.client.(*redis.ClusterClient); ok && err != nil && !errors.As(err, new(redis.Error)) {
		// A dead primary redirects nobody, so the client would go on calling it
		// for up to a minute after its replica took over.
		cluster.ReloadState(c.life)
	}
	for _, cmd := range cmds {
		// A refused sign-in fails the pipeline and marks none of its commands.
		if cmd.Err() == nil && cmd.Val() == nil {
			cmd.SetErr(err)
		}
	}
	return nil
}

// explain cuts off the arguments that a server repeats when it does not know a
// command, because they may be a password or a message.
func (c *Conn) explain(err error) error {
	if err == nil {
		return nil
	}
	if before, _, echoes := strings.Cut(err.Error(), ", with args beginning with"); echoes {
		err = errors.New(before)
	}
	return fmt.Errorf("redis: %w", err)
}

// eachNode calls visit for every primary, one call at a time. After an error a
// call may still be running.
func (c *Conn) eachNode(ctx context.Context, visit func(context.Context, *redis.Client) error) error {
	done := make(chan error, 1)
	go func() {
		cluster, ok := c.client.(*redis.ClusterClient)
		if !ok {
			done <- visit(ctx, c.client.(*redis.Client))
			return
		}
		var turn sync.Mutex
		done <- cluster.ForEachMaster(ctx, func(ctx context.Context, node *redis.Client) error {
			turn.Lock()
			defer turn.Unlock()
			return visit(ctx, node)
		})
	}()
	select {
	case err := <-done:
		return c.explain(err)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Scan returns the keys that match a pattern. It walks the whole database.
func (c *Conn) Scan(ctx context.Context, pattern string) (map[string]struct{}, error) {
	keys := map[string]struct{}{}
	err := c.eachNode(ctx, func(ctx context.Context, node *redis.Client) error {
		found := node.Scan(ctx, 0, pattern, 1000).Iterator()
		for key := range found.Vals(ctx) {
			keys[key] = struct{}{}
		}
		return found.Err()
	})
	if err != nil {
		return nil, err
	}
	return keys, nil
}

// Watch returns a bell that rings after a message on the channel, and whenever
// the subscription is made anew, since messages may have been missed.
func (c *Conn) Watch(channel string) (bell <-chan struct{}, stop func()) {
	ctx, stop := context.WithCancel(c.life)
	rung := make(chan struct{}, 1)
	go func() {
		subscription := c.client.Subscribe(ctx, channel)
		context.AfterFunc(ctx, func() { _ = subscription.Close() })
		for range subscription.ChannelWithSubscriptions() {
			select {
			case rung <- struct{}{}:
			default:
			}
		}
	}()
	return rung, stop
}
