package redisconn

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"

	"github.com/sagabus/sagabus/internal/driver/drivers"
	"github.com/sagabus/sagabus/test/testserver"
	server "github.com/sagabus/sagabus/test/testserver/redis"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func open(t *testing.T, url string, s drivers.Settings) *Conn {
	t.Helper()
	c, err := Open(t.Context(), url, s)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return c
}

func wantError(t *testing.T, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "4711") {
		t.Errorf("got %v, want %q and no password", err, cause)
	}
}

func TestURLsSelectTheSetup(t *testing.T) {
	for url, want := range map[string]string{
		" REDIS://h/\r\n":                    "[h:6379] : db=0 master= cluster=false tls=false sagabus",
		"rediss://u:p%2F@[::1]:1/3?Prefix=a": "[[::1]:1] u:p/ db=3 master= cluster=false tls=true a",
		"redis://p@h?master_name=m&addr=i:2": "[h:26379 i:2] :p db=0 master=m cluster=false tls=false sagabus",
		"redis://:p@h?cluster=true&addr=i:2": "[h:6379 i:2] :p db=0 master= cluster=true tls=false sagabus",
	} {
		o, err := parseURL(url, nil)
		if err != nil {
			t.Fatal(err)
		}
		got := fmt.Sprintf("%v %s:%s db=%d master=%s cluster=%t tls=%t %s",
			o.Addrs, o.Username, o.Password, o.DB, o.MasterName, o.IsClusterMode, o.TLSConfig != nil, o.prefix)
		if got != want {
			t.Errorf("%q gave %s, want %s", url, got, want)
		}
	}
}

func TestBadURLsAreRefusedWithoutTheirPassword(t *testing.T) {
	for url, cause := range map[string]string{
		"redis://":                          "want redis://",
		"http://:4711@h":                    "want redis://",
		"redis://:4711%@h":                  "percent-encode",
		"redis://u:4711#@h":                 "percent-encode",
		"redis://u:4711/4711@h":             "database number",
		"redis://u:4711?4711@h":             "the only options",
		"redis://:4711@h?prefix={a}":        "prefix must be",
		"redis://:4711@h?accept_risk=yes":   "eviction, no-aof or both",
		"redis://:4711@h?cluster=maybe":     "true or false",
		"redis://:4711@h/1?cluster=true":    "no database",
		"redis://:4711@h?addr=i:1":          "needs cluster=true",
		"redis://h?addr=u:4711@i":           "HOST:PORT",
		"redis://h?sentinel_password=4711;": "NAME=VALUE",
	} {
		_, err := parseURL(url, nil)
		wantError(t, err, cause)
	}
}

func TestOpenNamesTheCauseAndNotThePassword(t *testing.T) {
	t.Parallel()
	locked := server.Start(t, "--requirepass", "right")
	noAuth := server.Start(t, "--rename-command", "AUTH", "", "--rename-command", "HELLO", "")
	node := server.Start(t, "--cluster-enabled", "yes", "--cluster-port", fmt.Sprint(testserver.FreePort(t)))
	newer := server.Start(t)
	newer.Do("SET", "sagabus:format", "2")
	secure, _ := server.StartTLS(t)
	stopped := server.Start(t)
	stopped.Kill()
	withPassword := func(s *server.Server) string { return strings.Replace(s.URL, "//", "//:4711@", 1) }
	for url, cause := range map[string]string{
		locked.URL:                  "NOAUTH",
		withPassword(locked):        "WRONGPASS",
		withPassword(noAuth):        "unknown command",
		withPassword(secure):        "certificate",
		withPassword(stopped):       "refused",
		node.URL:                    "add cluster=true",
		newer.URL:                   "upgrade Sagabus",
		newer.URL + "?cluster=true": "cluster support disabled",
	} {
		_, err := Open(t.Context(), url, drivers.Settings{})
		wantError(t, err, cause)
	}
}

func TestTLSUsesTheGivenRoots(t *testing.T) {
	t.Parallel()
	s, trust := server.StartTLS(t)
	s.Do("SET", "k", "v")
	if got, err := open(t, s.URL, drivers.Settings{TLS: trust}).Do(t.Context(), "GET", "k").Text(); got != "v" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestARevokedPasswordIsAnErrorAndNoSuccess(t *testing.T) {
	t.Parallel()
	s := server.StartRestricted(t)
	c := open(t, s.URL, drivers.Settings{})
	s.Do("ACL", "DELUSER", "sagabus")
	// The first call may still meet the connection that the server is closing.
	wantError(t, c.Do(t.Context(), "SET", "sagabus:k", "v").Err(), "redis: ")
	wantError(t, c.Do(t.Context(), "SET", "sagabus:k", "v").Err(), "WRONGPASS")
}

func TestACallEndsWithItsContextWhileTheServerStalls(t *testing.T) {
	t.Parallel()
	s := server.Start(t)
	c := open(t, s.URL, drivers.Settings{})
	s.Do("CLIENT", "PAUSE", 600_000, "WRITE")
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- c.Do(ctx, "SET", "k", "v").Err() }()
	s.Await("blocked_clients:1", "INFO", "clients")
	cancel()
	if err := <-done; !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestWarningsNameSettingsThatLoseData(t *testing.T) {
	t.Parallel()
	const noConfig = " --user default on nopass ~* +@all -config"
	for args, want := range map[string][]string{
		"":                                nil,
		"--maxmemory-policy volatile-lru": nil,
		"--appendfsync everysec":          {"set appendfsync always"},
		"--no-appendfsync-on-rewrite yes": {"set no-appendfsync-on-rewrite no"},
		"--user default on nopass ~* +@all -info":                   {"allow INFO"},
		"--appendfsync no" + noConfig:                               nil,
		"--appendonly no --maxmemory-policy allkeys-lru" + noConfig: {"noeviction", "set appendonly yes"},
	} {
		got, err := open(t, server.Start(t, strings.Fields(args)...).URL+"?accept_risk=eviction,no-aof", drivers.Settings{}).Warnings(t.Context())
		if err != nil || !slices.EqualFunc(got, want, strings.Contains) {
			t.Errorf("%s: got %q, %v; want %q", args, got, err, want)
		}
	}
}

func TestAServerThatLosesDataIsRefusedUnlessTheURLAcceptsThat(t *testing.T) {
	t.Parallel()
	// Like a managed server, this one answers INFO and not CONFIG.
	s := server.Start(t, "--appendonly", "no", "--maxmemory-policy", "allkeys-lru", "--rename-command", "CONFIG", "")
	for query, causes := range map[string][]string{
		"":                      {"set maxmemory-policy noeviction", "set appendonly yes", "add accept_risk=eviction,no-aof to the URL"},
		"?accept_risk=eviction": {"set appendonly yes", "accept_risk=no-aof"},
		"?accept_risk=no-aof":   {"set maxmemory-policy noeviction", "accept_risk=eviction"},
	} {
		_, err := Open(t.Context(), s.URL+query, drivers.Settings{})
		for _, cause := range causes {
			wantError(t, err, cause)
		}
	}
	open(t, s.URL+"?accept_risk=No-AOF,%20eviction", drivers.Settings{})
	open(t, s.URL+"?accept_risk=no-aof&accept_risk=eviction", drivers.Settings{})
}

func TestBehindASentinelThePrimaryIsChecked(t *testing.T) {
	t.Parallel()
	group := server.StartSentinel(t)
	open(t, group.URL, drivers.Settings{})
	group.Primary.Do("CONFIG", "SET", "appendonly", "no")
	_, err := Open(t.Context(), group.URL, drivers.Settings{})
	wantError(t, err, "set appendonly yes")
}

func TestEveryNodeOfAClusterIsChecked(t *testing.T) {
	t.Parallel()
	cluster := server.StartCluster(t)
	cluster.Nodes[2].Do("CONFIG", "SET", "maxmemory-policy", "allkeys-lfu")
	_, err := Open(t.Context(), cluster.URL, drivers.Settings{})
	wantError(t, err, testserver.Addr(cluster.Nodes[2].Port)+": Redis has maxmemory-policy allkeys-lfu")
	got, err := open(t, cluster.URL+"&accept_risk=eviction", drivers.Settings{}).Warnings(t.Context())
	if err != nil || len(got) != 1 || !strings.Contains(got[0], "allkeys-lfu") {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestCallsThatArriveDuringAFlushShareTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sizes []int
		proceed := make(chan struct{})
		b := Batcher[int]{Flush: func(_ string, items []int) error {
			<-proceed
			sizes = append(sizes, len(items))
			return nil
		}}
		b.Add(t.Context(), "lane", 0, 0)
		synctest.Wait()
		cancelled, cancel := context.WithCancel(t.Context())
		b.Add(cancelled, "lane", 0, 0)
		cancel()
		for i := range maxBatchItems + 2 {
			b.Add(t.Context(), "lane", i, 0)
		}
		b.Add(t.Context(), "lane", 0, maxBatchBytes)
		last := b.Add(t.Context(), "lane", 0, 0)
		close(proceed)
		if err := last.Wait(); err != nil || !slices.Equal(sizes, []int{1, maxBatchItems, 3, 1}) {
			t.Errorf("batches of %v, %v", sizes, err)
		}
	})
}
