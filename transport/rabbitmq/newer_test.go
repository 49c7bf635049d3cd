// Versions after 4.2 have not run: a proxy imitates their refusals of queue arguments and
// of look-ups. To run the suite on a real 4.x:
//
//	micromamba create -y -p "$PWD/.cache/rabbitmq4" -c conda-forge rabbitmq-server
//	SAGABUS_TEST_RABBITMQ="$PWD/.cache/rabbitmq4/bin/rabbitmq-server" test/run ./transport/rabbitmq

package rabbitmq_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	server "github.com/sagabus/sagabus/test/testserver/rabbitmq"
	"github.com/sagabus/sagabus/transport"
)

// The class and method numbers that start a method frame.
const (
	channelClose   = "\x00\x14\x00\x28"
	channelCloseOK = "\x00\x14\x00\x29"
	queueDeclare   = "\x00\x32\x00\x0a"
	basicNack      = "\x00\x3c\x00\x78"
)

// TestNewerBrokers puts the rules of versions that the tests cannot install in
// front of one that they can.
func TestNewerBrokers(t *testing.T) {
	t.Parallel()
	s := server.Start(t, "max_message_size = 33554432")
	for name, scenario := range map[string]func(*fixture){
		"a classic queue may refuse a consumer timeout": func(f *fixture) {
			f.tr = f.open(f.refusing(func(method string) *amqp.Error {
				if strings.HasPrefix(method, queueDeclare) && strings.Contains(method, "classic") && strings.Contains(method, "x-consumer-timeout") {
					return &amqp.Error{Code: amqp.PreconditionFailed, Reason: "PRECONDITION_FAILED - invalid arg 'x-consumer-timeout' for queue"}
				}
				return nil
			}))
			r, err := f.tr.Listen(f.ctx, f.queue, transport.ListenOptions{Temporary: time.Minute})
			f.must(err)
			f.send("m", 0)
			f.expect(r, "m")
		},
		"a queue is reported missing though the account may not look for it": func(f *fixture) {
			f.tr = f.open(f.refusing(func(method string) *amqp.Error {
				if strings.HasPrefix(method, queueDeclare) {
					return &amqp.Error{Code: amqp.AccessRefused, Reason: "ACCESS_REFUSED"}
				}
				return nil
			}))
			if err := f.trySend("m", 0); !errors.Is(err, transport.ErrQueueNotFound) {
				f.Errorf("got %v, want ErrQueueNotFound", err)
			}
		},
		"a lapsed lease is not returned by a nack, which would not count": func(f *fixture) {
			f.tr = f.open(f.refusing(func(method string) *amqp.Error {
				if strings.HasPrefix(method, basicNack) {
					f.Error("the driver sent a nack")
				}
				return nil
			}))
			r, err := f.tr.Listen(f.ctx, f.queue, transport.ListenOptions{Lease: 50 * time.Millisecond})
			f.must(err)
			f.send("m", 0)
			for count := 1; count <= 3; count++ {
				if d := f.expect(r, "m"); d.Count != count {
					f.Errorf("delivery %d has count %d", count, d.Count)
				}
			}
		},
		"another program's body over our limit can be put back": func(f *fixture) {
			r := f.listen(1)
			body := strings.Repeat("x", f.tr.Limits().MaxBytes+1)
			f.must(f.plainClient().PublishWithContext(f.ctx, "", f.queue, false, false, amqp.Publishing{Body: []byte(body)}))
			f.must(f.expect(r, body).Lease.Requeue(f.ctx, nil, 0))
			f.expect(r, body)
		},
	} {
		t.Run(name, func(t *testing.T) { scenario(newFixture(t, s)) })
	}
}

// refusing returns the URL of a proxy that closes a channel, as the broker
// would, when the rule refuses one of the client's methods.
func (f *fixture) refusing(rule func(method string) *amqp.Error) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	f.must(err)
	f.Cleanup(func() { listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			broker, err := net.Dial("tcp", f.server.Addr)
			if err != nil {
				client.Close()
				continue
			}
			_, _ = io.CopyN(broker, client, int64(len("AMQP\x00\x00\x09\x01")))
			// Each side is told that the other closed the channel.
			var refused sync.Map
			go relay(broker, client, func(channel uint16, method string) string {
				if _, closing := refused.Load(channel); closing {
					if method == channelCloseOK {
						refused.Delete(channel)
					}
					return ""
				}
				if refusal := rule(method); refusal != nil {
					refused.Store(channel, refusal)
					return closeMethod(&amqp.Error{Code: 200})
				}
				return method
			})
			go relay(client, broker, func(channel uint16, method string) string {
				if refusal, closing := refused.Load(channel); closing && method == channelCloseOK {
					return closeMethod(refusal.(*amqp.Error))
				}
				return method
			})
		}
	}()
	return strings.Replace(f.server.URL, f.server.Addr, listener.Addr().String(), 1)
}

func closeMethod(reason *amqp.Error) string {
	method := binary.BigEndian.AppendUint16([]byte(channelClose), uint16(reason.Code))
	return string(append(method, byte(len(reason.Reason)))) + reason.Reason + "\x00\x00\x00\x00"
}

// relay copies frames. It passes methods through edit, and drops empty ones.
func relay(to, from net.Conn, edit func(channel uint16, method string) string) {
	defer to.Close()
	const methodFrame, frameEnd = 1, 0xCE
	for {
		var head struct {
			Kind    uint8
			Channel uint16
			Size    uint32
		}
		if binary.Read(from, binary.BigEndian, &head) != nil {
			return
		}
		payload := make([]byte, head.Size+1)
		if _, err := io.ReadFull(from, payload); err != nil {
			return
		}
		if payload = payload[:head.Size]; head.Kind == methodFrame {
			if payload = []byte(edit(head.Channel, string(payload))); len(payload) == 0 {
				continue
			}
		}
		head.Size = uint32(len(payload))
		var frame bytes.Buffer
		_ = binary.Write(&frame, binary.BigEndian, head)
		frame.Write(append(payload, frameEnd))
		if _, err := frame.WriteTo(to); err != nil {
			return
		}
	}
}
