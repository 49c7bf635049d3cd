package dashboard

import (
	"context"
	"fmt"
	"net/url"

	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/ops/control"
)

func (s *site) controller() *control.Controller {
	return control.New(s.inspector.Backend(), s.inspector)
}

func orderOf(form url.Values) control.Order {
	return control.Order{
		Ending: control.Ending(form.Get("control")), Service: form.Get("service"), Saga: form.Get("saga"), Key: keyIn(form),
		Reason: form.Get("reason"), Run: form.Get("run"),
	}
}

// keyIn reads a key that a form carries escaped, since browsers change line ends in fields.
func keyIn(form url.Values) string {
	if key, err := url.QueryUnescape(form.Get("escapedKey")); err == nil && key != "" {
		return key
	}
	return form.Get("key")
}

// confirm names what a purge or the end of a saga will touch.
func (s *site) confirm(ctx context.Context, q url.Values) (page, error) {
	var data struct {
		control.Confirmation
		control.Order
		Back string
	}
	var err error
	if data.Order = orderOf(q); data.Ending == "purge" {
		data.Confirmation, err = s.controller().AskToPurge(ctx, data.Service)
		data.Back = link("service", "service", data.Service)
	} else {
		data.Confirmation, err = s.controller().AskToEnd(ctx, data.Order)
		data.Back = link("saga", "service", data.Service, "saga", data.Saga, "key", data.Key)
	}
	return page{Template: "confirm", Title: "Confirm", Data: data}, err
}

// control carries out a control. One that cannot be taken back is first confirmed.
func (s *site) control(ctx context.Context, form url.Values) (page, error) {
	service := names.Fold(form.Get("service"))
	back := link("service", "service", service)
	switch action := form.Get("control"); {
	case action == "pause":
		return page{redirect: back}, s.controller().Pause(ctx, service)
	case action == "resume":
		_, err := s.controller().Resume(ctx, service)
		return page{redirect: back}, err
	case form.Get("confirmed") != "yes":
		return s.confirm(ctx, form)
	case action == "purge":
		purged, err := s.controller().Purge(ctx, service, nil)
		if err != nil && purged.Removed > 0 {
			err = fmt.Errorf("%w. %s", err, purged)
		}
		return donePage("Purged", purged.String(), back), err
	}
	o := orderOf(form)
	status, err := s.controller().End(ctx, o)
	if status == control.Erased {
		return donePage("Erased", "The saga and all that it stored are gone.", link("sagas", "service", service)), err
	}
	return page{redirect: link("saga", "service", service, "saga", o.Saga, "key", o.Key)}, err
}

func donePage(title, text, back string) page {
	return page{Template: "controlDone", Title: title, Data: struct{ Text, Back string }{text, back}}
}
