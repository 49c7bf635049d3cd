package drivers

import "context"

// FileKeeper is implemented by drivers that keep their data in a file of their own,
// where what was deleted stays readable until it is written over.
type FileKeeper interface {
	File() File
}

// File is such a file. Several drivers may share it.
type File interface {
	Path() string
	// Compact rewrites the file and its logs without anything that was deleted.
	Compact(ctx context.Context) error
}
