package storage

import "github.com/sagabus/sagabus/transport"

// IsJoint reports whether a write can carry messages and acknowledgements.
func (b *Backend) IsJoint() bool {
	joiner, isJoiner := b.Transport.(transport.Joiner)
	return isJoiner && joiner.Joins(b.Store)
}
