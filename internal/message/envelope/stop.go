package envelope

// TypeStop carries a [Stop] to the saga run that its envelope is addressed to.
const TypeStop = "sagabus.Stop"

// Stop is an order from outside a saga's run to end it.
type Stop struct {
	Reason string `json:"reason"`
	// Terminate ends the run at once. Otherwise it is aborted, and its undos are sent.
	Terminate bool `json:"terminate,omitempty"`
	// ChildOf, if set, limits the order to a run that a part of this one has started.
	ChildOf Address `json:"childOf,omitzero"`
}
