package redis

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/sagabus/sagabus/test/testserver"
)

// Cluster is three primaries that share the hash slots.
type Cluster struct {
	URL   string
	Nodes []*Server
	args  []string
}

// StartCluster returns once every node serves its slots. The arguments go to
// each node.
func StartCluster(tb testing.TB, args ...string) *Cluster {
	tb.Helper()
	const nodes, slots = 3, 16384
	c := &Cluster{args: args}
	for i := range nodes {
		node := c.join(tb, i+1)
		node.Do("CLUSTER", "ADDSLOTSRANGE", i*slots/nodes, (i+1)*slots/nodes-1)
		c.Nodes = append(c.Nodes, node)
	}
	for _, node := range c.Nodes {
		node.Await("cluster_state:ok", "CLUSTER", "INFO")
	}
	c.URL = c.Nodes[0].URL + "?cluster=true&addr=" + testserver.Addr(c.Nodes[1].Port)
	return c
}

// AddReplica returns a new node once it follows the primary.
func (c *Cluster) AddReplica(primary *Server) *Server {
	primary.tb.Helper()
	replica, id := c.join(primary.tb, 0), primary.Do("CLUSTER", "MYID")
	replica.Await(id, "CLUSTER", "NODES")
	replica.Do("CLUSTER", "REPLICATE", id)
	replica.Await("master_link_status:up", "INFO", "replication")
	for _, node := range c.Nodes {
		node.Await("slave "+id, "CLUSTER", "NODES")
	}
	return replica
}

func (c *Cluster) join(tb testing.TB, epoch int) *Server {
	tb.Helper()
	bus := testserver.FreePort(tb)
	node := Start(tb, append([]string{
		"--cluster-enabled", "yes", "--cluster-port", strconv.Itoa(bus), "--repl-diskless-sync-delay", "0",
	}, c.args...)...)
	node.Do("CLUSTER", "SET-CONFIG-EPOCH", epoch)
	for _, earlier := range c.Nodes {
		earlier.Do("CLUSTER", "MEET", "127.0.0.1", node.Port, bus)
	}
	return node
}

// Group is a primary and its replica, watched by one Sentinel.
type Group struct {
	URL              string
	Primary, Replica *Server
}

// StartSentinel returns once the Sentinel could promote the replica.
func StartSentinel(tb testing.TB) *Group {
	tb.Helper()
	primary := Start(tb, "--repl-diskless-sync-delay", "0")
	replica := Start(tb, "--replicaof", "127.0.0.1", strconv.Itoa(primary.Port))
	replica.Await("master_link_status:up", "INFO", "replication")
	config := writeFile(tb, fmt.Appendf(nil, `sentinel monitor main 127.0.0.1 %d 1
sentinel down-after-milliseconds main 3000
sentinel failover-timeout main 10000
`, primary.Port))
	sentinel := start(tb, []string{config, "--sentinel"})
	sentinel.Await("master-link-status ok", "SENTINEL", "REPLICAS", "main")
	return &Group{URL: sentinel.URL + "?master_name=main", Primary: primary, Replica: replica}
}

// StartTLS runs a server whose URL is rediss://, and returns a configuration
// that trusts it.
func StartTLS(tb testing.TB) (*Server, *tls.Config) {
	tb.Helper()
	donor := httptest.NewTLSServer(http.NotFoundHandler()) // has a certificate for loopback
	donor.Close()
	key, err := x509.MarshalPKCS8PrivateKey(donor.TLS.Certificates[0].PrivateKey)
	if err != nil {
		tb.Fatal(err)
	}
	port := testserver.FreePort(tb)
	s := Start(tb, "--tls-port", strconv.Itoa(port), "--tls-auth-clients", "no",
		"--tls-cert-file", writeFile(tb, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: donor.Certificate().Raw})),
		"--tls-key-file", writeFile(tb, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	s.URL = "rediss://" + testserver.Addr(port)
	roots := x509.NewCertPool()
	roots.AddCert(donor.Certificate())
	return s, &tls.Config{RootCAs: roots}
}

func writeFile(tb testing.TB, content []byte) string {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), "file")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		tb.Fatal(err)
	}
	return path
}
