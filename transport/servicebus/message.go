package servicebus

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/sagabus/sagabus/transport"
)

const (
	// Properties that a copy carries for its original.
	countProperty  = "SagabusDeliveries"
	sentProperty   = "SagabusSent"
	reasonProperty = "SagabusDeadLettered"

	// endlessTTL is about the most that AMQP can state, and stands for none.
	endlessTTL = 49 * 24 * time.Hour
)

func deliveryOf(m *azservicebus.ReceivedMessage, e entity) transport.Delivery {
	d := transport.Delivery{Body: bodyOf(m), Count: max(int(m.DeliveryCount), 1), EnqueuedAt: valueOf(m.EnqueuedTime)}
	if earlier, ok := m.ApplicationProperties[countProperty].(string); ok {
		count, _ := strconv.ParseUint(earlier, 10, 29)
		d.Count += int(count)
	}
	stamp, _ := m.ApplicationProperties[sentProperty].(string)
	if sent, err := time.Parse(time.RFC3339Nano, stamp); err == nil {
		d.EnqueuedAt = sent
	}
	d.DeadLettered, _ = m.ApplicationProperties[reasonProperty].(string)
	// A dead-letter queue may forward its messages to the poison queue.
	if e.deadLetters || m.DeadLetterReason != nil && strings.HasSuffix(e.queue, poisonSuffix) {
		reason := cmp.Or(valueOf(m.DeadLetterReason), "dead-lettered")
		d.DeadLettered = strings.TrimSuffix(reason+": "+valueOf(m.DeadLetterErrorDescription), ": ")
	} else if ttl := valueOf(m.TimeToLive); ttl > 0 && ttl < endlessTTL {
		d.ExpiresAt = valueOf(m.ExpiresAt)
	}
	return d
}

// bodyOf also reads the kinds of AMQP body that the SDK shows as empty.
func bodyOf(m *azservicebus.ReceivedMessage) []byte {
	body := m.RawAMQPMessage.Body
	if body.Sequence != nil {
		body.Value = body.Sequence
	}
	switch value := body.Value.(type) {
	case nil:
		if len(body.Data) == 1 {
			return body.Data[0]
		}
		return bytes.Join(body.Data, nil)
	case []byte:
		return value
	case string:
		return []byte(value)
	}
	if encoded, err := json.Marshal(body.Value); err == nil {
		return encoded
	}
	return fmt.Append(nil, body.Value)
}

// copyOf keeps what another program put on the message, but not its expiry.
func copyOf(original *azservicebus.ReceivedMessage, d transport.Delivery) *azservicebus.Message {
	m := original.Message()
	m.TimeToLive = nil
	m.ApplicationProperties = map[string]any{}
	maps.Copy(m.ApplicationProperties, original.ApplicationProperties)
	m.ApplicationProperties[countProperty] = strconv.Itoa(d.Count)
	// A message with no envelope is recognised by its body and the time it was first sent.
	m.ApplicationProperties[sentProperty] = d.EnqueuedAt.UTC().Format(time.RFC3339Nano)
	if d.DeadLettered != "" {
		m.ApplicationProperties[reasonProperty] = d.DeadLettered
	}
	return m
}
