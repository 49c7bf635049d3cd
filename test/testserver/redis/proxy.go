package redis

import (
	"bytes"
	"io"
	"net"
	"sync"
	"sync/atomic"

	"github.com/sagabus/sagabus/test/testserver"
)

// Proxy stands before a server and can lose an answer.
type Proxy struct {
	URL  string
	lose atomic.Pointer[func()]
}

// LoseNextAnswer lets the next script run on the server, calls meanwhile, and
// then cuts the connection in place of the answer.
func (p *Proxy) LoseNextAnswer(meanwhile func()) { p.lose.Store(&meanwhile) }

// StartProxy runs a proxy until the test ends.
func (s *Server) StartProxy() *Proxy {
	s.tb.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		s.tb.Fatal(err)
	}
	p := &Proxy{URL: "redis://" + listener.Addr().String()}
	var running sync.WaitGroup
	s.tb.Cleanup(func() {
		listener.Close()
		running.Wait()
	})
	running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() { p.relay(client, s.Port) })
		}
	})
	return p
}

func (p *Proxy) relay(client net.Conn, port int) {
	defer client.Close()
	server, err := net.Dial("tcp", testserver.Addr(port))
	if err != nil {
		return
	}
	var ranScript atomic.Bool
	go func() {
		defer server.Close()
		_, _ = io.Copy(writerFunc(func(request []byte) (int, error) {
			if bytes.Contains(request, []byte("\r\nEVAL")) {
				ranScript.Store(true)
			}
			return server.Write(request)
		}), client)
	}()
	_, _ = io.Copy(writerFunc(func(answer []byte) (int, error) {
		if ranScript.Swap(false) && !bytes.HasPrefix(answer, []byte("-NOSCRIPT")) {
			if meanwhile := p.lose.Swap(nil); meanwhile != nil {
				(*meanwhile)()
				return 0, io.ErrClosedPipe
			}
		}
		return client.Write(answer)
	}), server)
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }
