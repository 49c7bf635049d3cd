package storage

import "sync"

// Once remembers what has been done, for warnings that must not repeat. With a nil
// one there are no such warnings.
type Once struct {
	mu   sync.Mutex
	done map[[2]string]bool
}

// IsFirst reports true the first time that it gets a kind and a name. A program that
// makes names up without end gets no more warnings after a thousand.
func (o *Once) IsFirst(kind, name string) bool {
	const most = 1000
	if o == nil {
		return false
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	key := [2]string{kind, name}
	if o.done[key] || len(o.done) == most {
		return false
	}
	if o.done == nil {
		o.done = map[[2]string]bool{}
	}
	o.done[key] = true
	return true
}
