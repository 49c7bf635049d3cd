package lineup

import "testing"

func TestAPartyKeepsItsPlaceUntilItsLastMemberLeaves(t *testing.T) {
	var line Line
	var early, late Party
	expect := func(when string, earlyIsFirst, lateIsFirst bool) {
		t.Helper()
		if line.IsFirst(&early) != earlyIsFirst || line.IsFirst(&late) != lateIsFirst {
			t.Errorf("%s: the early party is first: %t, the late one: %t", when, line.IsFirst(&early), line.IsFirst(&late))
		}
	}
	expect("in an empty line", false, false)
	line.Join(&early)
	line.Join(&late)
	line.Join(&early)
	line.Leave(&early)
	expect("with one member left", true, false)
	line.Leave(&early)
	line.Join(&early)
	expect("after it came back", false, true)
	line.Leave(&late)
	expect("after the other left", true, false)
}
