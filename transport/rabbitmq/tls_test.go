package rabbitmq_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/sagabus/sagabus/test/testserver"
	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/transport/rabbitmq"
)

// tlsScenario returns the broker's settings for a TLS listener, and its check.
func tlsScenario(t *testing.T) ([]string, func(*fixture)) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	certDER, certErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	keyDER, keyErr := x509.MarshalPKCS8PrivateKey(key)
	cert := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	certFile, keyFile := filepath.Join(t.TempDir(), "cert.pem"), filepath.Join(t.TempDir(), "key.pem")
	if err := errors.Join(certErr, keyErr, os.WriteFile(certFile, cert, 0o600),
		os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600)); err != nil {
		t.Fatal(err)
	}
	port := testserver.FreePort(t)
	config := []string{"listeners.ssl.default = " + testserver.Addr(port), "ssl_options.certfile = " + certFile, "ssl_options.keyfile = " + keyFile}
	return config, func(f *fixture) {
		f.eventually("listening", func() bool { return testserver.Listening(port)() == nil })
		secure := "amqps://guest:guest@" + testserver.Addr(port)
		_, err := rabbitmq.Open(f.ctx, secure, transport.Settings{})
		f.wantError(err, "certificate")

		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(cert)
		f.tr, err = rabbitmq.Open(f.ctx, secure, transport.Settings{TLS: &tls.Config{RootCAs: roots}})
		f.must(err)
		defer f.tr.Close()
		f.send("sealed", 0)
		f.tr = f.open(secure + "?cacertfile=" + url.QueryEscape(certFile))
		f.expect(f.listen(1), "sealed")
	}
}
