package main

import (
	"strings"
	"testing"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/bustest"
	"github.com/sagabus/sagabus/saga"
)

func TestTheRunForksABillForEachCustomer(t *testing.T) {
	s := bustest.NewInstance("2030-01", Report{})
	if err := (MonthlyRun{}).start(t.Context(), s, BillMonth{Customers: []int{1, 2}}); err != nil {
		t.Fatal(err)
	}
	if bills := bustest.Forks[Bill](s, "invoices"); len(bills) != 2 {
		t.Errorf("got %+v", bills)
	}
}

func TestTheReportHasEveryInvoiceAndProblem(t *testing.T) {
	bustest.Explore(t, func(w *bustest.World) {
		w.Start(services()...)
		w.Send(BillMonth{Month: "full", Customers: []int{1, 200}}, "billing", bus.WithReplyTo("reports"))
		w.Send(BillMonth{Month: "empty"}, "billing", bus.WithReplyTo("reports"))
		w.Settle()
		report := bustest.Saga[Report](w, "billing", "month", "full").Data
		if report.Invoices != 1 || report.Cents != 990 || len(report.Problems) != 1 || !strings.Contains(report.Problems[0], "customer 200") {
			w.Errorf("got %+v", report)
		}
		if status := bustest.Saga[Report](w, "billing", "month", "empty").Status; status != saga.Completed {
			w.Errorf("a month with no customers is %s", status)
		}
	}, bustest.WithSchedules(10), bustest.WithMaxDelay(0))
}
