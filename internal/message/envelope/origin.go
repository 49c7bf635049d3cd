package envelope

import "strings"

// CausingSaga returns the saga run that sent the message or, through any number of
// plain handlers, caused it. The service is empty if there is none.
func (e *Envelope) CausingSaga() (service string, run Address) {
	if e.ReplySaga != (Address{}) {
		return e.ReplyTo, e.ReplySaga
	}
	service, address, _ := strings.Cut(e.Origin, "/")
	if run.UnmarshalText([]byte(address)) != nil {
		return "", Address{}
	}
	return service, run
}

// SetOrigin notes the saga run that caused the message, unless its addresses say so.
func (e *Envelope) SetOrigin(service string, run Address) {
	if e.Origin = ""; service != "" && run != e.ReplySaga && run != e.To {
		address, _ := run.MarshalText() // it never fails
		e.Origin = service + "/" + string(address)
	}
}
