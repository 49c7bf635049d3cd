package failures

import (
	"strings"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/ledger"
)

// Saga is a saga instance that a failed message has to do with.
type Saga struct {
	Service string `json:"service"`
	Name    string `json:"saga"`
	// Instance is the key as ledger.Escape writes it.
	Instance string `json:"instance"`
	// Run is empty for a message that goes to whichever run the key has.
	Run string `json:"run,omitempty"`
	// IsOwn means that the message is for the saga. Otherwise the saga sent or caused it.
	IsOwn bool `json:"isOwn,omitempty"`
}

// SagasOf returns the sagas that a failed message is for, and the one that caused it.
func SagasOf(e *envelope.Envelope, why envelope.Failure) (all []Saga) {
	add := func(service string, a envelope.Address, isOwn bool) {
		s := Saga{Service: service, Name: a.Saga, Instance: a.Instance, Run: a.Run, IsOwn: isOwn}
		if !s.isValid() {
			return
		}
		for _, known := range all {
			if known.Is(s) {
				return
			}
		}
		all = append(all, s)
	}
	add(why.Service, e.To, true)
	if name, isStep := strings.CutPrefix(why.Handler, "saga:"); isStep {
		add(why.Service, envelope.Address{Saga: name, Instance: why.Instance}, true)
	}
	service, address := e.CausingSaga()
	add(service, address, false)
	return all
}

// isValid keeps what another program wrote into an envelope out of the row keys.
func (s Saga) isValid() bool {
	return ledger.IsPart(s.Service) && ledger.IsPart(s.Name) && ledger.IsPart(s.Instance)
}

// Is reports whether two name the same instance, in whichever run. The other's empty
// service or name stands for any.
func (s Saga) Is(other Saga) bool {
	return s.Instance == other.Instance && (other.Service == "" || s.Service == other.Service) && (other.Name == "" || s.Name == other.Name)
}

// prefix has the instance first, so that a key alone finds the failures of a saga
// that never started.
func (s Saga) prefix() string {
	return ledger.Key(ledger.Failure, sagaRows, s.Instance, s.Service, s.Name)
}
