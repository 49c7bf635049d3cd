package admin

import (
	"context"

	"github.com/sagabus/sagabus/internal/ops/rekey"
)

type (
	// KeyReport is how a back end's data stands. Keys has a [KeyStatus] for each key.
	// Clear counts what is not encrypted, and Resealed what the call encrypted anew.
	// Skipped counts what is damaged or needs a missing key, and Problems describes the
	// first few. Unseen describes what could not be looked at. It may gain fields.
	KeyReport = rekey.Report
	// KeyStatus has a key's ID, what is Stored under it, and when it was LastUsed to
	// encrypt. CanGo means that nothing needs it; otherwise NeededFor says what does.
	KeyStatus = rekey.Key
	// KeyCounts has the numbers of Rows, Messages and Blobs.
	KeyCounts = rekey.Counts
)

// Keys reads all that is stored, and reports which keys it needs. It finds the blob
// containers in which something was encrypted; name any others that it should count.
func (c *Client) Keys(ctx context.Context, containers ...string) (KeyReport, error) {
	return rekey.Walk(ctx, c.backend, c.inspector, rekey.Options{Containers: containers})
}

// Reseal is [Client.Keys] that also encrypts, with the first key, what is clear or
// under another key. Call it once every process has that key first. Services may keep
// running, and it is safe to interrupt and to repeat.
func (c *Client) Reseal(ctx context.Context, containers ...string) (KeyReport, error) {
	return rekey.Walk(ctx, c.backend, c.inspector, rekey.Options{Reseal: true, Containers: containers})
}
