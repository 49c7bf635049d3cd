package main

import (
	"flag"
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/sagabus/sagabus/bustest"
	"github.com/sagabus/sagabus/saga"
)

var schedules = flag.Int("schedules", 200, "how many schedules to explore, over all trips")

func countByService[M any](w *bustest.World) map[string]int {
	counts := map[string]int{}
	for _, m := range bustest.Sent[M](w) {
		counts[m.To]++
	}
	return counts
}

func TestATripIsBookedWholeOrUndoneWhateverGoesWrong(t *testing.T) {
	trips := []BookTrip{{ID: "rome", Nights: 2}, {ID: "oslo", Nights: 0}}
	for _, trip := range trips {
		t.Run(fmt.Sprint(trip.Nights, " nights"), func(t *testing.T) {
			bustest.Explore(t, func(w *bustest.World) {
				w.Start(services()...)
				w.Send(trip, "trips")
				w.Advance(time.Hour)
				w.Settle()

				booked, cancelled := countByService[BookFlight](w), countByService[Cancel](w)
				maps.Copy(booked, countByService[BookHotel](w))
				status := bustest.Saga[Trip](w, "trips", "trip", trip.ID).Status
				isWhole := status == saga.Completed && trip.Nights > 0 && booked["hotels"] == 1 && len(cancelled) == 0
				isUndone := status == saga.Aborted && booked["hotels"] <= 1 && maps.Equal(booked, cancelled)
				if booked["flights"] != 1 || !isWhole && !isUndone {
					w.Errorf("the trip is %q, with the bookings %v and the cancellations %v", status, booked, cancelled)
				}
				if poison := w.Poisoned(); trip.Nights > 0 && len(poison) > 0 {
					w.Errorf("poison: %+v", poison)
				}
			}, bustest.WithSchedules(*schedules/len(trips)))
		})
	}
}
