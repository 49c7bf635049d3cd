package redis_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"go.uber.org/goleak"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/claimcheck/claimchecktest"
	"github.com/sagabus/sagabus/claimcheck/redis"
	server "github.com/sagabus/sagabus/test/testserver/redis"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const chunkBytes = 256<<10 - 64

var key = claimcheck.Key{Container: "bodies", Name: "one"}

func open(t *testing.T, url string) claimcheck.Store {
	t.Helper()
	s, err := redis.Open(t.Context(), url, claimcheck.Settings{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return s
}

func content(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func put(t *testing.T, s claimcheck.Store, k claimcheck.Key, r io.Reader) {
	t.Helper()
	if err := s.Put(t.Context(), k, r); err != nil {
		t.Fatal(err)
	}
}

func wantBlob(t *testing.T, s claimcheck.Store, k claimcheck.Key, want []byte) {
	t.Helper()
	r, err := s.Open(t.Context(), k)
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	if got, err := io.ReadAll(r); err != nil || !bytes.Equal(got, want) {
		t.Errorf("got %d bytes, %v; want the %d that were stored", len(got), err, len(want))
	}
}

// step is an empty reader that runs when an upload reaches it.
type step func()

func (s step) Read([]byte) (int, error) { s(); return 0, io.EOF }

func TestConformance(t *testing.T) {
	t.Parallel()
	server.ForEachSetup(t, func(t *testing.T, url string) {
		claimchecktest.Run(t, func(t *testing.T) claimcheck.Store { return open(t, url) })
	})
}

func TestBlobsOfAnySizeOutliveAKilledServerAndNeverExpire(t *testing.T) {
	t.Parallel()
	s := server.Start(t)
	store := open(t, s.URL)
	for _, size := range []int{0, chunkBytes - 1, chunkBytes, chunkBytes + 1, 2 * chunkBytes} {
		put(t, store, key, bytes.NewReader(content(size)))
		s.Restart()
		wantBlob(t, store, key, content(size))
		if keys := s.Do("INFO", "keyspace"); !strings.Contains(keys, "keys=1,expires=0") {
			t.Errorf("want one key that does not expire, got %s", keys)
		}
	}
}

func TestNamesMayHoldBracesAndPatternsOnACluster(t *testing.T) {
	t.Parallel()
	store := open(t, server.StartCluster(t).URL)
	names := []string{"*", "[a]?", "a", "a}", "{b}", "}{"}
	for i, name := range names {
		put(t, store, claimcheck.Key{Container: key.Container, Name: name}, bytes.NewReader(content(chunkBytes+i)))
	}
	for i, name := range names {
		wantBlob(t, store, claimcheck.Key{Container: key.Container, Name: name}, content(chunkBytes+i))
	}
	got, err := store.(claimcheck.Lister).Names(t.Context(), key.Container)
	if slices.Sort(got); err != nil || !slices.Equal(got, names) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestACommitWhoseAnswerIsLostSucceeds(t *testing.T) {
	t.Parallel()
	proxy := server.Start(t).StartProxy()
	store, lost := open(t, proxy.URL), make(chan struct{}, 1)
	data := content(chunkBytes + 1)
	put(t, store, key, io.MultiReader(bytes.NewReader(data), step(func() { proxy.LoseNextAnswer(func() { lost <- struct{}{} }) })))
	wantBlob(t, store, key, data)
	if len(lost) == 0 {
		t.Error("no answer was lost")
	}
}

func TestAnUploadThatLostChunksFails(t *testing.T) {
	t.Parallel()
	s := server.Start(t)
	store := open(t, s.URL)
	evict := step(func() { s.Do("FLUSHALL") })
	err := store.Put(t.Context(), key, io.MultiReader(bytes.NewReader(content(chunkBytes)), evict, bytes.NewReader(content(chunkBytes))))
	if _, openErr := store.Open(t.Context(), key); err == nil || !errors.Is(openErr, claimcheck.ErrNotFound) {
		t.Errorf("Put: %v, then Open: %v", err, openErr)
	}
}

func TestAnUnfinishedUploadExpiresAndAFailedOneIsRemoved(t *testing.T) {
	t.Parallel()
	s := server.Start(t)
	expires := step(func() { s.Await("keys=1,expires=1", "INFO", "keyspace") })
	source := io.MultiReader(bytes.NewReader(content(chunkBytes)), expires, iotest.ErrReader(io.ErrUnexpectedEOF))
	if err := open(t, s.URL).Put(t.Context(), key, source); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %v", err)
	}
	s.Await("0", "DBSIZE")
}
