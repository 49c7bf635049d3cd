//go:build linux

package crash

import (
	"bytes"
	"encoding/base64"
	"io"
	"strings"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/persistence"
)

const (
	clearText defect = "a secret was stored in the clear"

	keys        = "campaign:MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY="
	standbyKeys = "standby," + keys
)

func showsSecret(stored []byte) bool {
	part := []byte(secret[:6])
	return bytes.Contains(stored, part) || bytes.Contains(stored, base64.StdEncoding.AppendEncode(nil, part))
}

// inspect sees what a process stores, since most of that is gone before the audit.
func (t *tap) inspect(place string, stored []byte) {
	if t.isSealing && showsSecret(stored) {
		t.note(storedClear, place)
	}
}

func (c *campaign) auditEncryption(f findings) {
	if n := c.journal.count(storedClear); n > 0 {
		f.add(clearText, "%d times, in %s", n, strings.Join(c.journal.subjectsOf(storedClear), ", "))
	}
	b := seam.Open(c.direct)
	for _, row := range c.rawRows() {
		if showsSecret(row.Value) {
			f.add(clearText, "the row %s", row.Key)
		}
	}
	for _, name := range c.blobNames() {
		blob, err := b.Blobs.Open(c.Context(), b.Blob(name))
		must(c.T, err)
		content, err := io.ReadAll(blob)
		blob.Close()
		if must(c.T, err); showsSecret(content) {
			f.add(clearText, "the blob %s", name)
		}
	}
}

func (c *campaign) blobNames() []string {
	b := seam.Open(c.direct)
	names, err := b.Blobs.(claimcheck.Lister).Names(c.Context(), b.Blob("").Container)
	must(c.T, err)
	return names
}

// rawRows returns the rows as the store has them, but for the subscriptions, the list of
// services and the record of keys, which are meant to stay and to be readable.
func (c *campaign) rawRows() (rows []persistence.Row) {
	b := seam.Open(c.direct)
	for _, owner := range append([]string{"~failures", "~temporary"}, services...) {
		for _, shard := range ledger.All(b, owner) {
			partition := b.Partition(ledger.Key(owner, "0123456789abcdef"[shard.Number:][:1]))
			for from := "-"; from != ""; {
				page, err := b.Store.List(c.Context(), partition, from, "~", ledger.PageSize)
				must(c.T, err)
				if rows, from = append(rows, page...), ""; len(page) > 0 {
					from = ledger.After(page[len(page)-1].Key)
				}
			}
		}
	}
	return rows
}
