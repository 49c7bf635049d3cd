package backend

import (
	"fmt"
	"log/slog"
	"strings"
	"sync"

	"github.com/sagabus/sagabus/internal/interop/settings"
	"github.com/sagabus/sagabus/internal/message/seal"
)

// ErrNoKey is returned for data that is encrypted with a key that this process
// lacks. The error that wraps it names the key.
var ErrNoKey = seal.ErrNoKey

// Key encrypts what a back end stores. Printing or logging it shows only its id.
type Key struct {
	// ID is stored beside the data, and is 1 to 32 letters, digits and "-_.".
	ID string
	// Secret is 32 random bytes.
	Secret []byte
}

// Format prints the id for every verb.
func (k Key) Format(f fmt.State, _ rune) { _, _ = fmt.Fprint(f, k.ID) }

// LogValue logs the id.
func (k Key) LogValue() slog.Value { return slog.StringValue(k.ID) }

// WithKeys encrypts bodies, saga data, jobs, error texts, the history and blobs. The
// first key encrypts and all decrypt; what was stored in the clear stays readable. By
// default the keys are those in SAGABUS_KEYS, from the environment or the settings files
// that [FromEnv] names, however the back end is opened. With none nothing is encrypted.
func WithKeys(keys ...Key) Option {
	return func(c *config) {
		converted := make([]seal.Key, len(keys))
		for i, k := range keys {
			converted[i] = seal.Key(k)
		}
		c.keysFrom, c.readKeys = "backend.WithKeys", func() (*seal.Ring, error) { return seal.NewRing(converted, false) }
	}
}

// WithKeyList is [WithKeys] for text in the form of SAGABUS_KEYS: "ID:BASE64,ID:BASE64".
// After a first entry "standby", the keys only decrypt until the process first meets
// encrypted data. An empty list changes nothing.
func WithKeyList(list string) Option {
	return keyList("the list of keys (SAGABUS_KEYS or backend.WithKeyList)", list)
}

func keyList(origin, list string) Option {
	return func(c *config) {
		if strings.TrimSpace(list) != "" {
			c.keysFrom, c.readKeys = origin, func() (*seal.Ring, error) { return seal.ParseRing(list) }
		}
	}
}

// WithUnencrypted names queues and blob containers that other programs read. With keys
// set, plain, bare and AFBus messages may go only to these queues, and blobs in these
// containers are stored as they are. It adds to the names in SAGABUS_UNENCRYPTED.
func WithUnencrypted(names ...string) Option {
	return func(c *config) {
		c.Unencrypted = append(c.Unencrypted, seal.ParseExemptions(strings.Join(names, ","))...)
	}
}

// sealingFromSettings applies to every way of opening a back end. A program that passed over
// SAGABUS_KEYS would store in the clear what its operator takes for encrypted.
func sealingFromSettings(c *config) {
	const keys, unencrypted = "SAGABUS_KEYS", "SAGABUS_UNENCRYPTED"
	s, err := settings.LoadFor(".", keys, unencrypted)
	if err != nil {
		c.fail(err)
		return
	}
	keyList(s.Get(keys).Origin, s.Get(keys).Value)(c)
	WithUnencrypted(s.Get(unencrypted).Value)(c)
}

func (c *config) loadKeys() (err error) {
	if c.readKeys == nil {
		return nil
	}
	c.KeyUses = &sync.Map{}
	if c.Keys, err = c.readKeys(); err != nil {
		return fmt.Errorf("%s: %w", c.keysFrom, err)
	}
	return nil
}
