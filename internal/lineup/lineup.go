// Package lineup is a first-come line in which the members of a party share one
// place. It never blocks, so one line can serve several synctest bubbles.
package lineup

import (
	"slices"
	"sync"
)

// Line is empty as its zero value.
type Line struct {
	mu      sync.Mutex
	parties []*Party
}

// Party keeps its place for as long as it has a member. It belongs to one line.
type Party struct{ members int }

// Join adds a member to a party, which goes to the end if it had none.
func (l *Line) Join(p *Party) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if p.members++; p.members == 1 {
		l.parties = append(l.parties, p)
	}
}

// Leave undoes a Join.
func (l *Line) Leave(p *Party) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if p.members--; p.members == 0 {
		l.parties = slices.DeleteFunc(l.parties, func(other *Party) bool { return other == p })
	}
}

// IsFirst reports whether it is a party's turn.
func (l *Line) IsFirst(p *Party) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Index(l.parties, p) == 0
}
