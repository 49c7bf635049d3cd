package inspect

import (
	"cmp"
	"errors"
	"strconv"
	"time"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/seal"
	"github.com/sagabus/sagabus/internal/run/sagas"
	"github.com/sagabus/sagabus/internal/store/ledger"
)

// encryptedSaga stands in for a run whose key is missing here, if that is what err says.
// The entry has its status and start if it comes from the listing index.
func encryptedSaga(e sagas.Entry, err error) (_ Saga, isEncrypted bool) {
	missing, isEncrypted := errors.AsType[*seal.MissingKeyError](err)
	if !isEncrypted {
		return Saga{}, false
	}
	key, _ := ledger.Unescape(e.ID)
	s := Saga{Service: e.Owner, Name: e.Saga, Key: cmp.Or(key, e.ID), Status: cmp.Or(e.Status, envelope.Encrypted), MissingKey: missing.ID}
	if micros, err := strconv.ParseInt(ledger.Parts(e.Position)[0], 10, 64); err == nil {
		s.StartedAt, s.Reason = time.UnixMicro(micros).UTC(), envelope.Encrypted
	}
	s.Data, _ = envelope.Encode(missing.Error()) // a string cannot fail
	return s, true
}
