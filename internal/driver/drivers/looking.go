package drivers

import (
	"context"
	"errors"
)

// ErrNotSetUp reports a file or a schema that is missing, under [OnlyLooking].
var ErrNotSetUp = errors.New("no program has set it up")

type lookingKey struct{}

// OnlyLooking returns a context under which opening a driver creates and migrates nothing.
func OnlyLooking(ctx context.Context) context.Context {
	return context.WithValue(ctx, lookingKey{}, true)
}

// IsOnlyLooking reports whether a context comes from [OnlyLooking].
func IsOnlyLooking(ctx context.Context) bool { return ctx.Value(lookingKey{}) != nil }
