package seal

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"
	"unicode/utf8"
)

// Sealed data starts with a header:
//
//	magic (12) | version (1) | length of the id (1) | id | key check (4) | CRC-32 (4) | salt (24)
//
// The key check tells a wrong secret, which a deploy can mend, from changed data. The
// CRC covers all before it, so that a damaged id is not taken for a key to wait for.
const (
	// magic is neither UTF-8 nor JSON, in either half.
	magic     = "\xf5sbsea\xf6led\r\n"
	version   = 1
	fixedSize = len(magic) + 2
	checkSize = 4
	saltSize  = 24
	tagSize   = 16
	// MaxHeaderSize is how much of the data KeyOf may need.
	MaxHeaderSize = fixedSize + maxIDLength + checkSize + crc32.Size + saltSize
)

var errNewer = errors.New("the data is encrypted in a newer format than this build reads: upgrade Sagabus")

// newLabel returns a header up to its salt.
func newLabel(id string, check []byte) []byte {
	label := slices.Concat([]byte(magic), []byte{version, byte(len(id))}, []byte(id), check[:checkSize])
	return binary.BigEndian.AppendUint32(label, crc32.ChecksumIEEE(label))
}

// IsSealed tells sealed data from clear. Half of the magic is enough, or one changed
// byte would make ciphertext pass for clear data.
func IsSealed(data []byte) bool {
	const half = len(magic) / 2
	return len(data) >= half && string(data[:half]) == magic[:half] || len(data) >= len(magic) && string(data[half:len(magic)]) == magic[half:]
}

type header struct {
	id          string
	label, salt []byte
}

func (h header) size() int { return len(h.label) + len(h.salt) }

func readHeader(data []byte) (header, error) {
	if len(data) < fixedSize {
		return header{}, ErrChanged
	}
	idEnd := fixedSize + int(data[fixedSize-1])
	sumAt, saltAt := idEnd+checkSize, idEnd+checkSize+crc32.Size
	switch {
	case len(data) < saltAt+saltSize || binary.BigEndian.Uint32(data[sumAt:]) != crc32.ChecksumIEEE(data[:sumAt]):
		return header{}, ErrChanged
	case data[len(magic)] > version:
		return header{}, errNewer
	case CheckID(string(data[fixedSize:idEnd])) != nil:
		return header{}, ErrChanged
	}
	return header{id: string(data[fixedSize:idEnd]), label: data[:saltAt], salt: data[saltAt : saltAt+saltSize]}, nil
}

// KeyOf returns the id of the key that data is sealed with, or "" if it is clear.
func KeyOf(data []byte) (string, error) {
	if !IsSealed(data) {
		return "", nil
	}
	h, err := readHeader(data)
	return h.id, err
}

// The forms of sealed data. Each derives other keys, so that neither opens as the other.
const (
	asRecord = 'r'
	asStream = 's'
)

// begin appends a new header, and returns the cipher for what follows it.
func (r *Ring) begin(out []byte, form byte, place []string) ([]byte, cipher.AEAD) {
	var salt [saltSize]byte
	_, _ = rand.Read(salt[:]) // it never fails
	return append(append(out, r.keys[0].label...), salt[:]...), r.keys[0].cipher(form, salt[:], place)
}

// resume returns the cipher for what follows a stored header.
func (r *Ring) resume(h header, form byte, place []string) (cipher.AEAD, error) {
	k := r.find(h.id)
	if k == nil || !bytes.Equal(k.label, h.label) {
		return nil, &MissingKeyError{ID: h.id, IsDifferent: k != nil}
	}
	if !r.isSealing.Load() {
		r.isSealing.Store(true)
	}
	return k.cipher(form, h.salt, place), nil
}

// cipher derives a record's key. The place is part of it, so data opens nowhere else.
func (k *ringKey) cipher(form byte, salt []byte, place []string) cipher.AEAD {
	info := append(append(append(make([]byte, 0, 256), form), k.label...), salt...)
	for _, part := range place {
		if !utf8.ValidString(part) {
			part = string([]rune(part)) // as it comes back from JSON
		}
		info = append(binary.AppendUvarint(info, uint64(len(part))), part...)
	}
	// All the sizes are valid, so none of these fails.
	key, _ := hkdf.Expand(sha256.New, k.records, string(info), SecretSize)
	block, _ := aes.NewCipher(key)
	aead, _ := cipher.NewGCM(block)
	return aead
}
