package sqlite

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"

	"go.uber.org/goleak"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/claimcheck/claimchecktest"
	"github.com/sagabus/sagabus/internal/driver/drivers"
	"github.com/sagabus/sagabus/internal/driver/sqlitedb"
)

var (
	_   claimcheck.Lister = (*store)(nil)
	key                   = claimcheck.Key{Container: "bodies", Name: "blob"}
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, folder string) *store {
	t.Helper()
	s, err := drivers.Find[claimcheck.Store]("sqlite")(t.Context(), "sqlite:"+filepath.Join(folder, "bus.db"), claimcheck.Settings{})
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s.(*store)
}

func noise(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }

func expectChunks(t *testing.T, s *store, want int) {
	t.Helper()
	var chunks, loose int
	must(t, s.db.Read(t.Context(), func(c *sqlitedb.Conn) error {
		_, err := c.One(`SELECT count(*), (SELECT count(*) FROM loose_contents) FROM chunks`, nil, &chunks, &loose)
		return err
	}))
	if chunks != want || loose != 0 {
		t.Fatalf("%d chunks and %d loose contents, want %d and none", chunks, loose, want)
	}
}

func TestConformance(t *testing.T) {
	folder := t.TempDir()
	claimchecktest.Run(t, func(t *testing.T) claimcheck.Store { return open(t, folder) })
}

func TestReplacedDeletedAndFailedContentsAreRemoved(t *testing.T) {
	const size = (sweepChunks + 2) * chunkBytes
	s := open(t, t.TempDir())
	must(t, s.Put(t.Context(), key, noise(size)))
	must(t, s.Put(t.Context(), key, strings.NewReader("small")))
	expectChunks(t, s, 1)
	if s.Put(t.Context(), key, io.MultiReader(noise(size), iotest.ErrReader(errors.New("broken")))) == nil {
		t.Error("a failed source was stored")
	}
	expectChunks(t, s, 1)
	must(t, s.Delete(t.Context(), key))
	expectChunks(t, s, 0)
}

// pause is an empty reader that runs a function in the middle of an upload.
type pause func()

func (p pause) Read([]byte) (int, error) {
	p()
	return 0, io.EOF
}

func TestOnlyASilentUploadIsSweptAndItCannotFinish(t *testing.T) {
	s := open(t, t.TempDir())
	sweepNow := func() { must(t, s.Delete(t.Context(), key)) }
	must(t, s.Put(t.Context(), key, io.MultiReader(noise(2*chunkBytes), pause(sweepNow), noise(1))))
	expectChunks(t, s, 3)

	err := s.Put(t.Context(), key, io.MultiReader(noise(2*chunkBytes), pause(func() {
		must(t, s.db.Write(t.Context(), sqlitedb.Volatile, func(c *sqlitedb.Conn) error {
			_, err := c.Exec(`UPDATE loose_contents SET discard_at = discard_at - ?`, 2*abandonedAfter.Microseconds())
			return err
		}))
		sweepNow()
		expectChunks(t, s, 0)
	}), noise(1)))
	if err == nil || !strings.Contains(err.Error(), "stalled") {
		t.Errorf("got %v", err)
	}
	expectChunks(t, s, 0)
}

func TestABlobStreamsInBoundedMemory(t *testing.T) {
	const size = 32 << 20
	s := open(t, t.TempDir())
	checkHeap := pause(func() {
		var stats runtime.MemStats
		runtime.GC()
		if runtime.ReadMemStats(&stats); stats.HeapAlloc > size/4 {
			t.Errorf("the heap holds %d bytes", stats.HeapAlloc)
		}
	})
	must(t, s.Put(t.Context(), key, io.MultiReader(noise(size), checkHeap)))
	r, err := s.Open(t.Context(), key)
	must(t, err)
	defer r.Close()
	if n, err := io.Copy(io.Discard, io.MultiReader(io.LimitReader(r, size/2), checkHeap, r)); err != nil || n != size {
		t.Errorf("read %d bytes, %v", n, err)
	}
}

func BenchmarkPutAndRead(b *testing.B) {
	s, content := open(b, b.TempDir()), make([]byte, 1<<20)
	b.SetBytes(int64(len(content)))
	for b.Loop() {
		must(b, s.Put(b.Context(), key, bytes.NewReader(content)))
		r, err := s.Open(b.Context(), key)
		must(b, err)
		_, err = io.Copy(io.Discard, r)
		must(b, errors.Join(err, r.Close()))
	}
}
