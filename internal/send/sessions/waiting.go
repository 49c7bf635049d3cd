package sessions

import "github.com/sagabus/sagabus/internal/store/ledger"

// MessageIn returns the message that a row of a session's log holds.
func MessageIn(stored ledger.Record) ([]byte, error) {
	r, err := decodeRow(stored)
	return r.Message, err
}
