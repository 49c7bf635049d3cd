package postgres

import "time"

// position decides where in a queue's index a search starts.
//
// Handled messages stay in the index until vacuum removes them, which one old
// transaction anywhere in the database prevents. A search from the head then walks
// them all, so most searches go on from where the last one ended. Those miss a
// message whose transaction committed late, or whose lease ran out, so two kinds of
// sweep look back: a little way, and to the head. Each pauses for a multiple of the
// time that it took, so it is frequent while cheap and never takes much of the time.
type position struct {
	// reached is the due time, by the server's clock, up to which all was taken.
	reached time.Time
	// The sweeps pause until these times, by this machine's clock.
	nextNearSweep, nextFullSweep time.Time
	// sweptTo is where reached stood at the last sweep of either kind.
	sweptTo time.Time
}

type search int

const (
	onward search = iota
	nearSweep
	fullSweep
)

const (
	// nearReach is how late a commit may be for the near sweep to find it.
	nearReach = time.Second

	pauseFactor      = 30
	longestNearPause = time.Second
	longestFullPause = time.Minute
)

// next returns the search to make now, and the due time that it starts at.
func (p *position) next(now time.Time) (search, time.Time) {
	switch {
	case !now.Before(p.nextFullSweep):
		return fullSweep, time.Time{}
	case !now.Before(p.nextNearSweep):
		return nearSweep, p.sweptTo.Add(-nearReach)
	}
	return onward, p.reached
}

// advance takes the result of a search.
func (p *position) advance(s search, now time.Time, took time.Duration, reached time.Time) {
	if p.reached = reached; s != onward || reached.Before(p.sweptTo) {
		p.sweptTo = reached
	}
	switch s {
	case fullSweep:
		p.nextFullSweep = now.Add(min(pauseFactor*took, longestFullPause))
	case nearSweep:
		p.nextNearSweep = now.Add(min(pauseFactor*took, longestNearPause))
	}
}

// untilSweep returns how long it is until the next search is a sweep.
func (p *position) untilSweep(now time.Time) time.Duration {
	return min(p.nextNearSweep.Sub(now), p.nextFullSweep.Sub(now))
}
