// Package seal encrypts what the bus stores. Each record gets an AES-256-GCM key of
// its own, derived from the user's key and a random salt, and is bound to its place:
// the message, row or blob that it belongs to.
package seal

import (
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
)

// SecretSize is the length of a key's secret.
const SecretSize = 32

const maxIDLength = 32

var (
	// ErrNoKey reports data whose key this process lacks. The data is intact, so
	// whatever needs it waits.
	ErrNoKey = errors.New("a key is missing")
	// ErrChanged reports sealed data that is not what was stored in its place.
	ErrChanged = errors.New("the encrypted data was changed, or moved here from another place: restore it from a backup")
)

// MissingKeyError is ErrNoKey with the key's id.
type MissingKeyError struct {
	ID string
	// IsDifferent means that this process has another secret under the same id.
	IsDifferent bool
}

func (e *MissingKeyError) Error() string {
	if e.IsDifferent {
		return fmt.Sprintf("encrypted with the key %q, and this process has another secret under that id: correct it in SAGABUS_KEYS", e.ID)
	}
	return fmt.Sprintf("encrypted with the key %q, which this process lacks: add it to SAGABUS_KEYS", e.ID)
}

func (e *MissingKeyError) Unwrap() error { return ErrNoKey }

// Key is a secret and the id that stored data names it by.
type Key struct {
	ID     string
	Secret []byte
}

// Ring is a process's keys. The first seals, and all open. A nil ring has none: it
// leaves data clear, and reports the key that sealed data needs.
type Ring struct {
	keys []ringKey
	// isSealing is false on standby, which ends with the first data that the ring opens.
	// Then some process has begun to seal, and this one must not write clear data over it.
	isSealing atomic.Bool
}

// ringKey holds one secret for each purpose.
type ringKey struct {
	id               string
	label            []byte
	records, digests []byte
}

// NewRing checks keys. Its errors name a key by its position, since a secret may have
// been given as the id.
func NewRing(keys []Key, isOnStandby bool) (*Ring, error) {
	if len(keys) == 0 {
		return nil, errors.New("there is no key: make one with `sagabus keys new`")
	}
	r := &Ring{}
	for i, k := range keys {
		switch err := CheckID(k.ID); {
		case err != nil:
			return nil, fmt.Errorf("key %d: %w", i+1, err)
		case len(k.Secret) != SecretSize:
			return nil, fmt.Errorf("key %d has a secret of %d bytes and needs %d: make one with `sagabus keys new`", i+1, len(k.Secret), SecretSize)
		case slices.Max(k.Secret) == 0:
			return nil, fmt.Errorf("key %d has a secret of only zeros: make one with `sagabus keys new`", i+1)
		case r.find(k.ID) != nil:
			return nil, fmt.Errorf("key %d has the id of an earlier one: give each key its own", i+1)
		}
		r.keys = append(r.keys, ringKey{
			id: k.ID, label: newLabel(k.ID, derive(k.Secret, "check")),
			records: derive(k.Secret, "records"), digests: derive(k.Secret, "digests"),
		})
	}
	r.isSealing.Store(!isOnStandby)
	return r, nil
}

func derive(secret []byte, purpose string) []byte {
	key, _ := hkdf.Key(sha256.New, secret, nil, "sagabus "+purpose, SecretSize) // the size is valid
	return key
}

// CheckID reports an id that is not safe in a log line or a row key.
func CheckID(id string) error {
	isOther := func(c rune) bool {
		return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && !strings.ContainsRune("-_.", c)
	}
	if id == "" || len(id) > maxIDLength || strings.ContainsFunc(id, isOther) {
		return fmt.Errorf("its id must be 1 to %d letters, digits, hyphens, underscores and dots", maxIDLength)
	}
	return nil
}

func (r *Ring) find(id string) *ringKey {
	if r != nil {
		for i := range r.keys {
			if r.keys[i].id == id {
				return &r.keys[i]
			}
		}
	}
	return nil
}

// IsSealing reports whether what this process stores is sealed.
func (r *Ring) IsSealing() bool { return r != nil && r.isSealing.Load() }

// IDs returns the ids of the keys, in their order.
func (r *Ring) IDs() (ids []string) {
	if r != nil {
		for _, k := range r.keys {
			ids = append(ids, k.id)
		}
	}
	return ids
}

// Current returns the id of the key that seals, or "" if none does.
func (r *Ring) Current() string {
	if !r.IsSealing() {
		return ""
	}
	return r.keys[0].id
}

// Digest stands in for content from which a readable id or name is derived. A plain
// hash would let anyone confirm a guess at the content. A ring that does not seal
// returns the content, so that ids stay what they were. A new first key changes digests.
func (r *Ring) Digest(content []byte) []byte {
	if !r.IsSealing() {
		return content
	}
	mac := hmac.New(sha256.New, r.keys[0].digests)
	mac.Write(content)
	return mac.Sum(nil)
}
