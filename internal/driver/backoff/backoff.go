// Package backoff is the one way in which Sagabus pauses before it tries again.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

// Policy describes pauses that double from First up to Longest.
type Policy struct {
	First, Longest time.Duration
	// Random returns a number from 0 to 1. A simulation sets it to make its runs
	// repeatable; nil means math/rand.
	Random func() float64
}

// Pause returns the pause after the given number of failures, counted from 1.
func (p Policy) Pause(failures int) time.Duration {
	pause := p.First
	for ; failures > 1 && 0 < pause && pause < p.Longest; failures-- {
		pause *= 2
	}
	return Jitter(min(pause, p.Longest), p.Random)
}

// Retry calls try until it reports that it is done, with a pause between the
// calls. It returns false if the context ended first.
func (p Policy) Retry(ctx context.Context, try func() (done bool)) bool {
	for failures := 1; !try(); failures++ {
		if !Sleep(ctx, p.Pause(failures)) {
			return false
		}
	}
	return true
}

// Jitter returns d, give or take a fifth, so that those who wait for the same
// thing do not all come back at once. A nil random means math/rand.
func Jitter(d time.Duration, random func() float64) time.Duration {
	if random == nil {
		random = rand.Float64
	}
	return time.Duration(float64(d) * (0.8 + 0.4*random()))
}

// Sleep waits for d, and reports false if the context ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
