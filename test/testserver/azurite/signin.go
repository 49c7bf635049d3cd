package azurite

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"

	"github.com/sagabus/sagabus/internal/driver/azure"
	"github.com/sagabus/sagabus/internal/driver/drivers"
	"github.com/sagabus/sagabus/test/testserver"
)

// SAS returns a connection string with an account SAS for all three services.
// Full permissions are "rwdlacup".
func (e Endpoints) SAS(permissions string, expiry time.Time) string {
	const services, resources, version = "bqt", "sco", "2019-02-02"
	end := expiry.UTC().Format(time.RFC3339)
	key, _ := base64.StdEncoding.DecodeString(azure.DevelopmentKey)
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(strings.Join([]string{azure.DevelopmentAccount, permissions, services, resources, "", end, "", "", version, ""}, "\n")))
	token := url.Values{
		"sv": {version}, "ss": {services}, "srt": {resources}, "sp": {permissions}, "se": {end},
		"sig": {base64.StdEncoding.EncodeToString(mac.Sum(nil))},
	}
	return e.join(";") + ";SharedAccessSignature=" + token.Encode()
}

// StartEntra runs an Azurite that speaks TLS and checks the claims of bearer
// tokens. Its URL is an azure:// one, to be opened only with these settings.
func StartEntra(tb testing.TB) (*Server, drivers.Settings) {
	tb.Helper()
	testserver.Require(tb, "SAGABUS_TEST_AZURITE", "Azure Storage (Azurite)")
	donor := httptest.NewTLSServer(nil) // it has a certificate for 127.0.0.1
	donor.Close()
	key, err := x509.MarshalPKCS8PrivateKey(donor.TLS.Certificates[0].PrivateKey)
	if err != nil {
		tb.Fatal(err)
	}
	s := start(tb, "https", "--oauth", "basic",
		"--cert", writePEM(tb, "CERTIFICATE", donor.Certificate().Raw), "--key", writePEM(tb, "PRIVATE KEY", key))
	s.URL = "azure://" + azure.DevelopmentAccount + "?" + s.join("&")
	roots := x509.NewCertPool()
	roots.AddCert(donor.Certificate())
	return s, drivers.Settings{Credential: Credential{Lifetime: time.Hour}, TLS: &tls.Config{RootCAs: roots}}
}

func writePEM(tb testing.TB, kind string, der []byte) string {
	path := filepath.Join(tb.TempDir(), "file.pem")
	if err := os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600); err != nil {
		tb.Fatal(err)
	}
	return path
}

// Credential makes unsigned tokens, which only Azurite accepts.
type Credential struct{ Lifetime time.Duration }

// GetToken returns a token whose audience is the scope that was asked for.
func (c Credential) GetToken(_ context.Context, o policy.TokenRequestOptions) (azcore.AccessToken, error) {
	issued, expiry := time.Now().Add(-2*time.Hour).Unix(), time.Now().Add(c.Lifetime)
	claims := fmt.Sprintf(`{"aud":%q,"iss":"https://sts.windows.net/test/","iat":%d,"nbf":%[2]d,"exp":%d}`,
		strings.TrimSuffix(o.Scopes[0], "/.default"), issued, expiry.Unix())
	encode := base64.RawURLEncoding.EncodeToString
	return azcore.AccessToken{Token: encode([]byte(`{"alg":"none","typ":"JWT"}`)) + "." + encode([]byte(claims)) + ".", ExpiresOn: expiry}, nil
}
