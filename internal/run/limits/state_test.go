package limits

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// Tokens are taken ahead of their time, and their starts come late and out of order.
func TestNoWindowHoldsMoreStartsThanTheRate(t *testing.T) {
	for seed, rate := range []int{1, 2, 7, exactUpTo, 3 * exactUpTo} {
		l, s := Limit{Rate: rate, Per: time.Second}, &state{}
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		var held, starts []instant
		for now := instant(1); len(starts) < 10*rate; now = now.add(time.Duration(random.Int64N(int64(l.Per) / int64(rate)))) {
			held = slices.DeleteFunc(held, func(at instant) bool {
				if at <= now {
					starts = append(starts, now)
					s.noteStart(l, now)
				}
				return at <= now
			})
			s.forgetPast(now)
			if at, isKnown := s.nextToken(l, len(held), now); isKnown {
				held = append(held, at.add(time.Duration(random.ExpFloat64()*float64(l.Per)/4)))
			}
			if len(s.Used) > exactUpTo+5 {
				t.Fatalf("a rate of %d keeps %d times", rate, len(s.Used))
			}
		}
		for i := rate; i < len(starts); i++ {
			if span := starts[i].sub(starts[i-rate]); span < l.Per {
				t.Fatalf("%d starts within %v", rate+1, span)
			}
		}
	}
}

func TestTheLargestLimitsLeaveRoom(t *testing.T) {
	s := &state{RunTime: time.Microsecond, Moved: 1}
	for _, per := range []time.Duration{time.Millisecond, longestPer} {
		l := Limit{Rate: math.MaxInt, Per: per, Concurrent: math.MaxInt}
		if free, soon := s.room(l, holding{}, 10, 1); free != mostAhead || soon != mostAhead {
			t.Errorf("%v leaves room for %d now and %d soon", l, free, soon)
		}
	}
}
