package operations

import (
	"bufio"
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azqueue/v2"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azqueue/v2/sas"

	"github.com/sagabus/sagabus/test/internal/oncall"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/test/testserver/postgres"
)

// manual runs the examples of the page on other languages against the service "shipping".
type manual struct {
	shell
	page, dir string
	got       *rig.List[rig.Got[oncall.ShipOrder]]
}

func openManual(s shell) manual {
	page, err := os.ReadFile("../../docs/other-languages.md")
	s.Must(err)
	c := s.Container("shipping")
	c.Subscribe("sales")
	m := manual{shell: s, page: string(page), dir: s.TempDir(), got: rig.Collect[oncall.ShipOrder](c)}
	s.Must(os.WriteFile(filepath.Join(m.dir, "envelope.json"), []byte(m.example("json", "specversion")), 0o600))
	s.Start(c)
	return m
}

// example returns the block of code that holds a text.
func (m manual) example(language, text string) string {
	for _, block := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(m.page, -1) {
		if strings.Contains(block[1], text) {
			return block[1]
		}
	}
	m.Fatalf("the manual has no %s with %q", language, text)
	return ""
}

func (m manual) try(env []string, program string, args ...string) (string, error) {
	cmd := exec.CommandContext(m.Context(), program, args...)
	cmd.Dir, cmd.Env = m.dir, append(env, "PATH="+os.Getenv("PATH"))
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func (m manual) execute(env []string, program string, args ...string) {
	m.Helper()
	if out, err := m.try(env, program, args...); err != nil {
		m.Fatalf("%q: %v\n%s", args, err, out)
	}
}

func (m manual) need(programs ...string) {
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil && os.Getenv("CI") == "" {
			m.Skip(err)
		}
	}
}

func (m manual) expectOrders(want ...string) {
	m.Helper()
	var orders []string
	for _, got := range m.got.Await(m.Rig, len(want)) {
		orders = append(orders, got.Msg.OrderID)
		rig.Equal(m.Rig, "the id", got.ID, "ship-"+got.Msg.OrderID)
		if got.Msg.OrderID == "42" {
			rig.Equal(m.Rig, "the whole envelope", []any{got.Source, got.Subject, got.CorrelationID, got.CausationID, got.ReplyTo, got.Session, got.Headers["tenant"], got.ExpiresAt.Year()},
				[]any{"web-shop", "orders/42", "order-42", "checkout-42", "orders", "customer-7", "north", 2130})
		}
	}
	slices.Sort(orders)
	rig.Equal(m.Rig, "the orders", orders, want)
}

// startGateway runs the manual's command on a free port, and returns what points an example at it.
func (m manual) startGateway(env ...string) (aim func(string) string, stop func()) {
	cmd := m.command(append(strings.Fields(m.example("sh", "sagabus gateway"))[1:], "--listen", "0")...)
	cmd.Env = append(cmd.Env, env...)
	stdout, err := cmd.StdoutPipe()
	m.Must(cmp.Or(err, cmd.Start()))
	line, err := bufio.NewReader(stdout).ReadString('\n')
	m.Must(err)
	m.Contains(line, "The gateway is at http://127.0.0.1:")
	url := strings.TrimSpace(strings.TrimPrefix(line, "The gateway is at "))
	return strings.NewReplacer("http://127.0.0.1:7244/", url).Replace, func() {
		m.Must(cmd.Process.Signal(os.Interrupt))
		m.Must(cmd.Wait())
	}
}

func manualOverHTTP(s shell) {
	m := openManual(s)
	m.need("sh", "curl", "node")
	aim, stop := m.startGateway()
	m.execute(nil, "sh", "-c", aim(m.example("sh", "ce-id")))
	m.execute(nil, "sh", "-c", aim(m.example("sh", "@envelope.json")))
	m.execute(nil, "node", "--input-type=module", "-e", aim(m.example("js", "fetch")))
	stop()
	m.expectOrders("42", "43", "44", "45")
}

func gatewayNeedsItsToken(s shell) {
	s.says(2, "gateway --services shipping --listen :0", "SAGABUS_GATEWAY_TOKEN")
	s.says(2, "gateway", "--services or --topics")
	s.says(2, "gateway --services ship_ping", "not a service name")
	m := openManual(s)
	m.need("sh", "curl")
	aim, stop := m.startGateway("SAGABUS_GATEWAY_TOKEN=sesame")
	post := strings.TrimSpace(aim(m.example("sh", "ce-id")))
	out, _ := m.try(nil, "sh", "-c", post)
	m.Contains(out, "401", "the token is missing")
	m.execute(nil, "sh", "-c", post+" -H 'Authorization: Bearer sesame'")
	stop()
	m.expectOrders("43")
}

func manualWithSQL(s shell) {
	// The page's example is for a bus with no prefix, in the default schema.
	s.URL, _, _ = strings.Cut(s.URL, "&schema=")
	s.Prefix = ""
	m := openManual(s)
	postgres.Do(s.T, s.URL, m.example("sql", "sagabus.send"))
	m.expectOrders("46")
}

func TestTheManualsWayStraightIntoAQueue(t *testing.T) {
	t.Parallel()
	r := rig.On(t, "azure")
	r.Prefix = ""
	m := openManual(shell{Rig: r})
	m.need("sh", "curl")
	setting := func(name string) string { return regexp.MustCompile(name + "=([^;]+)").FindStringSubmatch(r.URL)[1] }
	key, err := azqueue.NewSharedKeyCredential(setting("AccountName"), setting("AccountKey"))
	r.Must(err)
	signed, err := sas.QueueSignatureValues{QueueName: "shipping", Permissions: "a", ExpiryTime: time.Now().Add(time.Hour).UTC()}.SignWithSharedKey(key)
	r.Must(err)
	endpoint, signature := setting("QueueEndpoint"), signed.Encode()
	m.execute([]string{"QUEUE_ENDPOINT=" + endpoint, "SAS=" + signature}, "sh", "-c", m.example("sh", "QUEUE_ENDPOINT"))
	m.expectOrders("42")
}
