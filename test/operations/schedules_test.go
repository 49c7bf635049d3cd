package operations

import (
	"strings"
	"time"

	"github.com/sagabus/sagabus/admin"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/test/internal/rig"
)

type sendInvoices struct{ Month string }

func listsAndFiresSchedules(s shell) {
	c := s.Container("billing")
	got := rig.Collect[sendInvoices](c)
	handlers.Recurring(c, "invoices", "CRON_TZ=Asia/Tokyo 0 6 29 2 *", func(due time.Time) sendInvoices { return sendInvoices{due.Format("2006-01")} })
	s.Start(c)
	s.says(0, "schedules", "billing invoices CRON_TZ=Asia/Tokyo 0 6 29 2 * latest active -", "-02-29T06:00:00+09:00 (in ")
	rig.Equal(s.Rig, "the name in JSON", decoded[[]admin.Schedule](s, "schedules", "list", "Billing")[0].Name, "invoices")

	s.says(1, "schedules fire billing invoices", "There is no --due, so this is new work", "nothing was fired")
	s.typing("n\n").says(1, "schedules fire billing invoices --due 2020-02-29T06:00:00Z", "not one of the schedule's times", "2024-02-29T06:00:00+09:00")
	s.says(1, "schedules fire billing invoices --due 2020-02-29T06:00:00+09:00", "more than the retention period")
	s.says(1, "schedules fire billing invoices --due 2020-02-29T06:00:00+09:00 --retention 876000h", "take the tick of that time once")
	id, _ := s.typing("y\n").run(0, "schedules", "fire", "billing", "invoices", "--due", "2030-01-31T21:00:00Z")
	fired := got.Await(s.Rig, 1)[0]
	rig.Equal(s.Rig, "id and month", []string{fired.ID, fired.Msg.Month}, []string{strings.TrimSpace(id), "2030-02"})
	s.says(0, "schedules fire billing invoices --due 2030-02-01T06:00:00.5+09:00 --yes", "billing:invoices:2030-01-31T21:00:00Z")
	rig.Equal(s.Rig, "the id of the second firing", got.Await(s.Rig, 2)[1].ID, fired.ID)
	s.says(3, "schedules biling", "there is no queue")
	s.says(3, "schedules fire billing invoice", "has no schedule")
	s.says(3, "schedules fire archive nightly --services archive", "has no schedule")
	s.says(2, "schedules fire billing invoices --due 2030-01-31", "with its offset")
	s.Stop(c)
	s.says(0, "schedules billing", "stopped")
}
