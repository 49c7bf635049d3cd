package history

import (
	"fmt"
	"math"
	"time"

	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

const owner = ledger.HistoryOwner

// The second part of a row key. The first three end in a record's id.
const (
	// conversationRows hold the records.
	conversationRows = "c"
	// serviceRows hold brief records.
	serviceRows = "n"
	// instanceRows hold the key of a conversation row in the same shard.
	instanceRows = "s"
	usageRows    = "u"
	settingsRow  = "z"
)

// countdown writes a time so that the latest sorts first, since a store lists
// only forwards.
func countdown(t time.Time) string { return fmt.Sprintf("%016x", math.MaxInt64-max(t.UnixMicro(), 0)) }

// newID sorts the latest record first. The sequence number orders a process's
// runs within one tick of the clock.
func newID(start moment, process string) string {
	return fmt.Sprintf("%s-%08x-%s", countdown(start.Time), ^start.sequence, process)
}

func shardOf(b *storage.Backend, correlationID string) ledger.Shard {
	return ledger.For(b, owner, clipName(correlationID))
}

func conversationPrefix(correlationID string) string {
	return ledger.Key(ledger.History, conversationRows, ledger.Escape(clipName(correlationID)))
}

func servicePrefix(service string) string {
	return ledger.Key(ledger.History, serviceRows, ledger.Escape(service))
}

func instancePrefix(service, saga, instance string) string {
	return ledger.Key(ledger.History, instanceRows, ledger.Escape(service), ledger.Escape(saga), instance)
}

func settingsKey() string { return ledger.Key(ledger.History, settingsRow) }
