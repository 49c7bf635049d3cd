package backoff

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func always(value float64) func() float64 { return func() float64 { return value } }

func TestPausesDoubleUpToTheLongest(t *testing.T) {
	p := Policy{First: time.Second, Longest: 5 * time.Second, Random: always(0.5)}
	for failures, want := range map[int]time.Duration{1: time.Second, 2: 2 * time.Second, 3: 4 * time.Second, 4: 5 * time.Second, 1 << 30: 5 * time.Second} {
		if got := p.Pause(failures); got != want {
			t.Errorf("after %d failures the pause is %s, want %s", failures, got, want)
		}
	}
}

func TestJitterIsAFifthEitherWay(t *testing.T) {
	low, high := Jitter(time.Second, always(0)), Jitter(time.Second, always(1))
	if low.Round(time.Millisecond) != 800*time.Millisecond || high.Round(time.Millisecond) != 1200*time.Millisecond {
		t.Errorf("a second became %s to %s", low, high)
	}
}

func TestRetryEndsWithSuccessOrWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, calls := Policy{First: time.Second, Longest: time.Minute, Random: always(0.5)}, 0
		if !p.Retry(t.Context(), func() bool { calls++; return calls == 3 }) || calls != 3 {
			t.Errorf("a third call that succeeds ended the retries after %d", calls)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		if calls = 0; p.Retry(ctx, func() bool { calls++; return false }) || calls != 4 {
			t.Errorf("ten seconds had room for %d calls, want 4", calls)
		}
	})
}
