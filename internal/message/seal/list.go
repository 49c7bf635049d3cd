package seal

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"strings"
	"unicode"
)

// Standby, as the first entry of a list, has the keys open data and not yet seal any.
const Standby = "standby"

// ParseRing reads a list such as "ID:BASE64,ID:BASE64". No error quotes any of it.
func ParseRing(list string) (*Ring, error) {
	var keys []Key
	isOnStandby := false
	for entry := range strings.FieldsFuncSeq(list, func(c rune) bool { return c == ',' || c == '\n' || c == '\r' }) {
		id, encoded, hasColon := strings.Cut(trim(entry), ":")
		switch {
		case id == "" && !hasColon:
			continue
		case !hasColon && strings.EqualFold(id, Standby) && len(keys) == 0:
			isOnStandby = true
			continue
		case !hasColon:
			return nil, fmt.Errorf("key %d has no colon: write each as ID:BASE64 with commas between, as `sagabus keys new` prints it; only the first entry may be %q", len(keys)+1, Standby)
		}
		secret, err := base64.RawStdEncoding.DecodeString(strings.NewReplacer("-", "+", "_", "/").Replace(strings.TrimRight(trim(encoded), "=")))
		if err != nil {
			return nil, fmt.Errorf("key %d has a secret that is not base64: write each as ID:BASE64 with commas between, as `sagabus keys new` prints it", len(keys)+1)
		}
		keys = append(keys, Key{ID: trim(id), Secret: secret})
	}
	return NewRing(keys, isOnStandby)
}

// trim removes what shells, editors and settings files leave around a value.
func trim(text string) string {
	return strings.TrimFunc(text, func(c rune) bool { return unicode.IsSpace(c) || strings.ContainsRune("\"'\ufeff", c) })
}

// NewEntry returns a random key as an entry of a list.
func NewEntry(id string) (string, error) {
	if err := CheckID(id); err != nil {
		return "", err
	}
	secret := make([]byte, SecretSize)
	_, _ = rand.Read(secret) // it never fails
	return id + ":" + base64.StdEncoding.EncodeToString(secret), nil
}
