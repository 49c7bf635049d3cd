package history

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/seal"
	"github.com/sagabus/sagabus/internal/store/ledger"
)

// recordIn decodes a row. If its key is missing here, the record has what the row's
// own key tells, and says that the rest is encrypted.
func recordIn(row ledger.Record) (r Record, err error) {
	err = row.Decode(&r)
	missing, isEncrypted := errors.AsType[*seal.MissingKeyError](err)
	if !isEncrypted {
		return r, err
	}
	parts := ledger.Parts(row.Key)
	r = Record{ID: parts[len(parts)-1], Service: envelope.Encrypted, Outcome: envelope.Encrypted, Error: missing.Error()}
	r.Message.ID, r.Message.Type = r.ID, envelope.Encrypted
	if subject, _ := ledger.Unescape(parts[2]); parts[1] == serviceRows {
		r.Service = subject
	} else {
		r.Message.CorrelationID = subject
	}
	countdown, _, _ := strings.Cut(r.ID, "-")
	left, _ := strconv.ParseInt(countdown, 16, 64) // newID wrote it
	r.Start = time.UnixMicro(math.MaxInt64 - left).UTC()
	return r, nil
}
