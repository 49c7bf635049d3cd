package handlers_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/bustest"
	"github.com/sagabus/sagabus/handlers"
)

func TestAReportStaysShortAndInertWhateverSendersCallTheirTypes(t *testing.T) {
	bustest.Run(t, func(w *bustest.World) {
		for i := range 500 {
			w.Send(bus.Raw{Type: fmt.Sprint("\u202eevil.", i), Body: []byte("{}")}, "mail")
		}
		report, err := handlers.NewContainer("mail", handlers.WithBackend(w.Backend())).Check(w.Context())
		counted := 0
		for _, f := range report.Findings {
			counted += f.Count
		}
		if err != nil || len(report.Findings) != 201 || counted != 500 || strings.Contains(report.String(), "\u202e") {
			w.Errorf("%d findings count %d messages: %v\n%.500s", len(report.Findings), counted, err, report)
		}
	})
}
