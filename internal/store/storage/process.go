package storage

import "sync"

// Process is what the services of one operating system process know of each other.
// A simulation gives each of its processes its own.
type Process struct {
	sync.Mutex
	// Suspects counts the running messages that are suspected of crashing a process.
	Suspects int
	// SuspectsMustWait is set while one of them keeps further ones from starting.
	SuspectsMustWait bool
}

var thisProcess Process
