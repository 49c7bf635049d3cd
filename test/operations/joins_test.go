package operations

import (
	"context"
	"errors"
	"html"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"

	"github.com/sagabus/sagabus/dashboard"
	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
)

type (
	monthlyRun  struct{}
	invoiceSaga struct{}
	billMonth   struct{}
	billOne     struct{ Key string }
)

func (monthlyRun) Define(d *saga.Definition[int]) {
	saga.StartedBy(d, func(billMonth) string { return "march" }, func(_ context.Context, s *saga.Instance[int], _ billMonth) (err error) {
		for _, key := range []string{"paid", "<b>bad", "slow"} {
			err = errors.Join(err, s.Fork("Invoices", billOne{key}, "billing"))
		}
		return err
	})
	saga.OnJoin(d, "Invoices", func(context.Context, *saga.Instance[int], saga.Joined) error { return nil })
}

func (invoiceSaga) Define(d *saga.Definition[int]) {
	saga.StartedBy(d, func(m billOne) string { return m.Key }, func(_ context.Context, s *saga.Instance[int], m billOne) error {
		switch m.Key {
		case "paid":
			s.Complete()
		case "<b>bad":
			s.Abort("the card has expired")
		}
		return nil
	})
}

func showsJoins(s shell) {
	c := s.Container("billing")
	saga.Register(c, "month", monthlyRun{})
	saga.Register(c, "invoice", invoiceSaga{})
	s.Start(c)
	s.Send(billMonth{}, "billing")
	s.Eventually("the starter, three parts and five reports", func() bool { return c.Stats().Handled >= 9 })

	s.says(0, "sagas list billing month", "Invoices: 2 of 3, 1 failed")
	s.says(0, "sagas show march", "Invoices (open): 2 of 3, 1 failed", "failed billing invoice <b>bad", "the card has expired")
	s.says(0, "sagas show billing invoice slow", "billing month march (join Invoices)")
	s.says(0, "sagas parts billing month march invoices", "succeeded billing invoice paid", "running billing invoice slow")
	s.says(3, "sagas parts billing month march other", `["Invoices"]`)
	first := decoded[inspect.PartPage](s, "sagas", "parts", "billing", "month", "march", "--limit", "2")
	rest := decoded[inspect.PartPage](s, "sagas", "parts", "billing", "month", "march", "--cursor", first.Next)
	rig.Equal(s.Rig, "the sizes of the pages", []int{len(first.Parts), len(rest.Parts), len(rest.Next)}, []int{2, 1, 0})

	site, page := dashboard.New(s.Backend()), ""
	open := func(query string, texts ...string) {
		response := httptest.NewRecorder()
		site.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "http://localhost/"+query, nil))
		page = response.Body.String()
		s.Contains(page, texts...)
		rig.Equal(s.Rig, "a key became markup", strings.Contains(page, "<b>bad"), false)
	}
	click := func(label string, texts ...string) {
		link := regexp.MustCompile(`href="([^"]*)">` + label).FindStringSubmatch(page)
		if link == nil {
			s.Fatalf("no link is called %q in:\n%s", label, page)
		}
		open(html.UnescapeString(link[1]), texts...)
	}
	open("?view=sagas", "Invoices: 2 of 3, 1 failed")
	open("?view=saga&key=march", "2 of 3, 1 failed", "the card has expired")
	click("All parts", "succeeded")
	click("invoice <b>slow", "A child of")
	click("month <b>march", "2 of 3, 1 failed")
	click("Failed parts", "the card has expired")
}
