package rig

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/test/internal/intercept"
)

// Key returns a key whose secret follows from its id.
func Key(id string) backend.Key {
	return backend.Key{ID: id, Secret: []byte(strings.Repeat(id, 32)[:32])}
}

// KeyList returns such keys as SAGABUS_KEYS holds them.
func KeyList(ids ...string) string {
	var entries []string
	for _, id := range ids {
		entries = append(entries, id+":"+base64.StdEncoding.EncodeToString(Key(id).Secret))
	}
	return strings.Join(entries, ",")
}

// With returns the rig with helpers that use another process's back end.
func (r *Rig) With(b *backend.Backend) *Rig {
	other := *r
	other.shared = func() *backend.Backend { return b }
	return &other
}

// Keyed returns the rig as a process with these keys.
func (r *Rig) Keyed(ids ...string) *Rig { return r.With(r.Open(backend.WithKeyList(KeyList(ids...)))) }

// Stored is bytes that reached a driver or a disk.
type Stored struct {
	Where   string
	Content []byte
}

// Tap makes the rig's own back end keep all that it hands to its drivers. That includes
// what is deleted a moment later. Where queues and rows share their commits, a tap on the
// store would end that, so other rows show only in Files.
func (r *Rig) Tap() *List[Stored] {
	tapped, b := &List[Stored]{}, seam.Open(r.Backend())
	keep := func(c Call, do func() error) error {
		for _, m := range c.Messages {
			tapped.Add(Stored{"a message for " + m.Queue, m.Body})
		}
		for _, op := range c.Ops {
			tapped.Add(Stored{"the row " + op.Key, slices.Concat([]byte(op.Key), op.Value)})
		}
		if c.Body != nil {
			tapped.Add(Stored{"a requeued message", c.Body})
		}
		return do()
	}
	if !b.IsJoint() {
		b.Store = intercept.Store(b.Store, keep)
	}
	b.Transport, b.Blobs = intercept.Joiner(b.Transport, keep), tappedBlobs{b.Blobs, tapped}
	return tapped
}

type tappedBlobs struct {
	claimcheck.Store
	tapped *List[Stored]
}

func (t tappedBlobs) Put(ctx context.Context, k claimcheck.Key, content io.Reader) error {
	seen := bytes.NewBufferString(k.Name)
	err := t.Store.Put(ctx, k, io.TeeReader(content, seen))
	t.tapped.Add(Stored{"the blob " + k.Name, seen.Bytes()})
	return err
}

// Files reads the back end's files that have changed since a time, logs of writes included.
func (r *Rig) Files(since time.Time, see func(Stored)) (count int) {
	r.Helper()
	dirs := []string{r.ServerDir}
	for _, url := range []string{r.URL, r.StoreURL} {
		if path, isFile := strings.CutPrefix(url, "sqlite:"); isFile {
			dirs = append(dirs, filepath.Dir(path))
		}
	}
	for _, dir := range slices.DeleteFunc(dirs, func(dir string) bool { return dir == "" }) {
		r.Must(filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
			// Closing a file of SQLite's shared memory here would drop this process's locks on it.
			if err == nil && info.Mode().IsRegular() && !info.ModTime().Before(since.Add(-2*time.Second)) && !strings.HasSuffix(path, "-shm") {
				var content []byte
				content, err = os.ReadFile(path)
				see(Stored{path, content})
				count++
			}
			if errors.Is(err, fs.ErrNotExist) {
				return nil // the server has just removed it
			}
			return err
		}))
	}
	return count
}

// Marker is a text in each form that storage might give it.
type Marker [][]byte

// NewMarker covers the text itself, hex, UTF-16, and up to three layers of base64 at each offset.
func NewMarker(text string) Marker {
	var wide []byte
	for _, c := range []byte(text) {
		wide = append(wide, c, 0)
	}
	encoded := hex.EncodeToString([]byte(text))
	forms, layer := Marker{[]byte(text), []byte(encoded), []byte(strings.ToUpper(encoded)), wide}, Marker{[]byte(text)}
	for range 3 {
		var next Marker
		for _, form := range layer {
			for offset := range 3 {
				whole := form[offset:]
				next = append(next, base64.StdEncoding.AppendEncode(nil, whole[:len(whole)/3*3]))
			}
		}
		forms, layer = append(forms, next...), next
	}
	return forms
}

// IsIn reports whether content holds the marker.
func (m Marker) IsIn(content []byte) bool {
	content = bytes.TrimRight(content, "\x00") // a log of writes is mostly room
	return slices.ContainsFunc(m, func(form []byte) bool { return bytes.Contains(content, form) })
}
