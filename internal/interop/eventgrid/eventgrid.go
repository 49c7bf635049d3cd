// Package eventgrid reads the schema that Azure Event Grid delivers unless a
// subscription asks for CloudEvents.
package eventgrid

import "encoding/json"

// Event is one event. Its time is in RFC 3339.
type Event struct {
	ID, Topic, Subject, EventType, EventTime string
	Data                                     json.RawMessage
}

// Read reports false for bytes that are not such an event.
func Read(body []byte) (e Event, isEvent bool) {
	err := json.Unmarshal(body, &e)
	return e, err == nil && e.ID != "" && e.Topic != "" && e.EventType != "" && e.EventTime != ""
}
