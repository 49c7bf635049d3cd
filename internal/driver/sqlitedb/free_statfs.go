//go:build linux || darwin

package sqlitedb

import (
	"math"
	"syscall"
)

// freeBytes returns the room on a file's disk, or plenty if that is not known.
func freeBytes(path string) int64 {
	var disk syscall.Statfs_t
	if syscall.Statfs(path, &disk) != nil || disk.Blocks == 0 {
		return math.MaxInt64
	}
	return int64(min(disk.Bavail*uint64(disk.Bsize), math.MaxInt64))
}
