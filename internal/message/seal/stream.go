package seal

import (
	"bytes"
	"crypto/cipher"
	"encoding/binary"
	"io"
)

// A stream is a header and then chunks, each sealed by itself. All are full but the
// last, which may be empty. A chunk's nonce is its number and whether it is the last,
// so chunks cannot be reordered, dropped or cut off.
const chunkSize = 64 << 10

// SealStream is Seal for content of any size. It holds one chunk at a time.
func (r *Ring) SealStream(content io.Reader, place ...string) io.Reader {
	if !r.IsSealing() {
		return content
	}
	header, aead := r.begin(nil, asStream, place)
	return &chunks{source: content, size: chunkSize, ready: header, convert: func(nonce, chunk []byte) ([]byte, error) {
		return aead.Seal(chunk[:0], nonce, chunk, nil), nil
	}}
}

// OpenStream is Open for what SealStream gave. It reports a missing key at once. The
// reader gives no byte before its chunk is proven, and fails with ErrChanged.
func (r *Ring) OpenStream(stored io.Reader, place ...string) (io.Reader, error) {
	start, err := ReadStart(stored)
	if err != nil {
		return nil, err
	}
	if !IsSealed(start) {
		return io.MultiReader(bytes.NewReader(start), stored), nil
	}
	var aead cipher.AEAD
	h, err := readHeader(start)
	if err == nil {
		aead, err = r.resume(h, asStream, place)
	}
	if err != nil {
		return nil, err
	}
	rest := io.MultiReader(bytes.NewReader(start[h.size():]), stored)
	return &chunks{source: rest, size: chunkSize + tagSize, convert: func(nonce, chunk []byte) ([]byte, error) {
		content, err := aead.Open(chunk[:0], nonce, chunk, nil)
		if err != nil {
			return nil, ErrChanged
		}
		return content, nil
	}}, nil
}

// ReadStart reads as much of a stream as IsSealed and KeyOf need.
func ReadStart(stored io.Reader) ([]byte, error) {
	return io.ReadAll(io.LimitReader(stored, int64(MaxHeaderSize)))
}

// chunks reads a source in pieces of one size, and gives each converted.
type chunks struct {
	source  io.Reader
	size    int
	convert func(nonce, chunk []byte) ([]byte, error)

	buffer, ready []byte
	number        uint64
	err           error
}

func (c *chunks) Read(p []byte) (int, error) {
	for len(c.ready) == 0 {
		if c.err != nil {
			return 0, c.err
		}
		c.ready, c.err = c.next()
	}
	n := copy(p, c.ready)
	c.ready = c.ready[n:]
	return n, nil
}

// next returns the last chunk together with io.EOF.
func (c *chunks) next() ([]byte, error) {
	if c.buffer == nil {
		c.buffer = make([]byte, chunkSize+tagSize)
	}
	// io.ReadFull would not tell the source's end from a connection that broke.
	var end error
	filled := 0
	for n := 0; filled < c.size && end == nil; filled += n {
		n, end = c.source.Read(c.buffer[filled:c.size])
	}
	if end != nil && end != io.EOF { // a wrapped EOF is a broken connection
		return nil, end
	}
	var nonce [12]byte
	binary.BigEndian.PutUint64(nonce[:], c.number)
	c.number++
	if end = nil; filled < c.size {
		nonce[11], end = 1, io.EOF
	}
	chunk, err := c.convert(nonce[:], c.buffer[:filled])
	if err != nil {
		return nil, err
	}
	return chunk, end
}
