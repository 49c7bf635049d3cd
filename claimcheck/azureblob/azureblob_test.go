package azureblob_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"maps"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/test/testserver/azureguard"
	"github.com/sagabus/sagabus/test/testserver/azurite"
)

const piece = 4 << 20

// fixture is a blob that holds "old", behind a guard of its own.
type fixture struct {
	*testing.T
	guard *azureguard.Guard
	store claimcheck.Store
	key   claimcheck.Key
}

func TestBlobs(t *testing.T) {
	t.Parallel()
	server := azurite.Start(t)
	for name, check := range checks {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := &fixture{T: t, guard: azureguard.Before(t, server), key: claimcheck.Key{Container: strings.ToLower(rand.Text()), Name: "blob"}}
			f.store = open(t, f.guard.URL, claimcheck.Settings{})
			f.put([]byte("old"))
			f.guard.TakeCounts()
			check(f)
		})
	}
}

func random(n int) []byte {
	content := make([]byte, n)
	rand.Read(content)
	return content
}

func (f *fixture) put(content []byte) {
	f.Helper()
	must(f.T, f.store.Put(f.Context(), f.key, bytes.NewReader(content)))
}

func (f *fixture) open() io.Reader {
	f.Helper()
	r, err := f.store.Open(f.Context(), f.key)
	must(f.T, err)
	f.Cleanup(func() { r.Close() })
	return r
}

func (f *fixture) want(content []byte) {
	f.Helper()
	if got, err := io.ReadAll(f.open()); err != nil || !bytes.Equal(got, content) {
		f.Errorf("read %d other bytes and %v; want %d", len(got), err, len(content))
	}
}

// zeros is an endless source that counts what it gave.
type zeros struct{ given atomic.Int64 }

func (z *zeros) Read(p []byte) (int, error) {
	clear(p)
	z.given.Add(int64(len(p)))
	return len(p), nil
}

var checks = map[string]func(*fixture){
	"a blob costs one request per piece": func(f *fixture) {
		for size, want := range map[int]azureguard.Counts{
			0:         {azureguard.BlobPut: 1, azureguard.BlobGet: 1},
			piece - 1: {azureguard.BlobPut: 1, azureguard.BlobGet: 1},
			piece:     {azureguard.BlobPut: 2, azureguard.BlobGet: 1},
			piece + 1: {azureguard.BlobPut: 3, azureguard.BlobGet: 2},
		} {
			content := random(size)
			f.put(content)
			f.want(content)
			if got := f.guard.TakeCounts(); !maps.Equal(got, want) {
				f.Errorf("requests for %d bytes: %v; want %v", size, got, want)
			}
		}
	},
	"a source that is cut short stores nothing": func(f *fixture) {
		source := io.MultiReader(bytes.NewReader(random(piece+5)), iotest.ErrReader(io.ErrUnexpectedEOF))
		if err := f.store.Put(f.Context(), f.key, source); !errors.Is(err, io.ErrUnexpectedEOF) {
			f.Errorf("Put gave %v", err)
		}
		f.want([]byte("old"))
	},
	"a stuck upload reads only a few pieces ahead and then stops": func(f *fixture) {
		f.guard.SetDown(true)
		var source zeros
		if err := f.store.Put(f.Context(), f.key, &source); err == nil || source.given.Load() > 6*piece {
			f.Errorf("Put gave %v after %d bytes", err, source.given.Load())
		}
	},
	"lost responses change nothing": func(f *fixture) {
		var commits atomic.Int32
		blocks := azureguard.First(1, azureguard.BlobPut, azureguard.DropResponse)
		f.guard.SetFaults(func(r azureguard.Request) azureguard.Fault {
			if bytes.HasSuffix(r.Body, []byte("</BlockList>")) && commits.Add(1) == 1 {
				return azureguard.DropResponse
			}
			return blocks(r)
		})
		content := random(piece + 5)
		f.put(content)
		f.guard.SetFaults(azureguard.First(2, azureguard.BlobGet, azureguard.CutResponse))
		f.want(content)
		f.guard.SetFaults(azureguard.First(1, azureguard.BlobDelete, azureguard.DropResponse))
		must(f.T, f.store.Delete(f.Context(), f.key))
		if commits.Load() != 2 {
			f.Errorf("%d commits", commits.Load())
		}
	},
	"a download that keeps breaking off is an error": func(f *fixture) {
		f.put(random(piece + 1))
		r := f.open()
		f.guard.SetFaults(azureguard.First(100, azureguard.BlobGet, azureguard.CutResponse))
		if _, err := io.ReadAll(r); err == nil || errors.Is(err, io.EOF) {
			f.Errorf("the read ended with %v", err)
		}
	},
	"a blob that is replaced between pieces is an error": func(f *fixture) {
		f.put(random(piece + 1))
		r := f.open()
		f.put(random(piece + 1))
		if _, err := io.ReadAll(r); err == nil || !strings.Contains(err.Error(), "replaced") {
			f.Errorf("the read ended with %v", err)
		}
	},
}
