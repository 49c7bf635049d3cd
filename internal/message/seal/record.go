package seal

// onlyNonce serves every record, since each has a key of its own.
var onlyNonce = make([]byte, 12)

// Seal encrypts a record for a place, which is any texts that name where it is kept.
// A ring that does not seal returns the record as it is.
func (r *Ring) Seal(record []byte, place ...string) []byte {
	if !r.IsSealing() {
		return record
	}
	out, aead := r.begin(make([]byte, 0, MaxHeaderSize+len(record)+tagSize), asRecord, place)
	return aead.Seal(out, onlyNonce, record, nil)
}

// Open reads what Seal returned for the same place, and so returns a clear record as
// it is. It fails with ErrNoKey or ErrChanged.
func (r *Ring) Open(stored []byte, place ...string) ([]byte, error) {
	if !IsSealed(stored) {
		return stored, nil
	}
	return r.OpenSealed(stored, place...)
}

// OpenSealed is Open for a record that is known to be sealed, and refuses a clear one.
func (r *Ring) OpenSealed(stored []byte, place ...string) ([]byte, error) {
	h, err := readHeader(stored)
	if err != nil {
		return nil, err
	}
	aead, err := r.resume(h, asRecord, place)
	if err != nil {
		return nil, err
	}
	record, err := aead.Open(nil, onlyNonce, stored[h.size():], nil)
	if err != nil {
		return nil, ErrChanged
	}
	return record, nil
}
