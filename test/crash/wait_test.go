//go:build linux

package crash

import (
	"context"
	"flag"
	"testing"
	"time"
)

var patience = flag.Duration("patience", 8*time.Minute, "longest wait for a condition; only a failing run uses it up")

// waiter is a test that waits for conditions.
type waiter struct{ *testing.T }

// await reports whether a condition came true within the limit.
func (w waiter) await(limit time.Duration, holds func() bool) bool {
	for deadline := time.Now().Add(limit); !holds(); {
		if time.Now().After(deadline) || w.Failed() || !sleep(w.Context(), 50*time.Millisecond) {
			return false
		}
	}
	return true
}

// require fails the test, from any goroutine, unless a condition comes true.
func (w waiter) require(what string, holds func() bool) bool {
	ok := w.await(*patience, holds)
	if !ok && !w.Failed() {
		w.Errorf("gave up waiting for %s", what)
	}
	return ok
}

// sleep returns false if the context ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
