//go:build !linux && !darwin

package sqlitedb

import "math"

// freeBytes returns plenty, since the room on a disk is not known here.
func freeBytes(string) int64 { return math.MaxInt64 }
