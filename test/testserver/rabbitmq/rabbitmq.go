// Package rabbitmq starts a RabbitMQ broker of its own for a test.
package rabbitmq

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/sagabus/sagabus/test/testserver"
)

// Server is a broker on loopback. Kill and Restart keep its ports and data.
type Server struct {
	*testserver.Process
	// URL signs in with every permission.
	URL string
	// Addr is the host and port of the AMQP listener.
	Addr string

	evalPath string
	evalArgs []string
}

// Start runs a broker, with further lines for rabbitmq.conf, until the test
// ends. A start takes several seconds, so let tests share one.
func Start(tb testing.TB, config ...string) *Server {
	tb.Helper()
	script := testserver.Require(tb, "SAGABUS_TEST_RABBITMQ", "RabbitMQ")
	bin, dir, cookie := filepath.Dir(script), tb.TempDir(), rand.Text()
	erl, err := filepath.EvalSymlinks(filepath.Join(bin, "erl"))
	if err != nil {
		tb.Fatalf("erl and epmd must be beside %s: %v", script, err)
	}
	port, nodePort, mapperPort := testserver.FreePort(tb), testserver.FreePort(tb), testserver.FreePort(tb)
	addr := testserver.Addr(port)
	for name, content := range map[string]string{
		"rabbitmq.conf": strings.Join(append([]string{
			"listeners.tcp.default = " + addr,
			"distribution.listener.interface = 127.0.0.1",
			"log.console.level = warning",
		}, config...), "\n") + "\n",
		// By default, delayed messages that fall due during a restart can wait three minutes.
		"advanced.config": "[{rabbit, [{dead_letter_worker_publisher_confirm_timeout, 10000}]}].\n",
		"enabled_plugins": "[].\n",
		".erlang.cookie":  cookie,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			tb.Fatal(err)
		}
	}

	// Erlang would otherwise start a port mapper that outlives the test.
	testserver.Start(tb, testserver.Command{
		Path:  filepath.Join(bin, "epmd"),
		Args:  []string{"-address", "127.0.0.1", "-port", strconv.Itoa(mapperPort)},
		Ready: testserver.Listening(mapperPort),
	})
	broker := testserver.Start(tb, testserver.Command{
		Path: script,
		Dir:  dir,
		Env: []string{
			"PATH=" + bin + string(os.PathListSeparator) + os.Getenv("PATH"),
			"HOME=" + dir,
			"ERL_EPMD_ADDRESS=127.0.0.1",
			"ERL_EPMD_PORT=" + strconv.Itoa(mapperPort),
			"ERL_CRASH_DUMP_SECONDS=0",
			// These reach the broker's short-lived helper nodes too.
			"ERL_FLAGS=-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none",
			"RABBITMQ_SERVER_ERL_ARGS=+S 2:2 +stbt u",
			"RUNNING_UNDER_SYSTEMD=true", // makes the script exec the broker
			"RABBITMQ_NODENAME=rabbit@localhost",
			"RABBITMQ_DIST_PORT=" + strconv.Itoa(nodePort),
			"RABBITMQ_CONF_ENV_FILE=" + filepath.Join(dir, "rabbitmq-env.conf"),
			"RABBITMQ_CONFIG_FILE=" + filepath.Join(dir, "rabbitmq.conf"),
			"RABBITMQ_ADVANCED_CONFIG_FILE=" + filepath.Join(dir, "advanced.config"),
			"RABBITMQ_ENABLED_PLUGINS_FILE=" + filepath.Join(dir, "enabled_plugins"),
			"RABBITMQ_MNESIA_BASE=" + filepath.Join(dir, "data"),
			"RABBITMQ_LOG_BASE=" + dir,
			"RABBITMQ_LOGS=-",
		},
		Favoured: true, // Erlang yields so often that it takes minutes to start on a busy machine
		Ready:    testserver.Listening(port),
	})
	return &Server{
		Process:  broker,
		URL:      "amqp://guest:guest@" + addr + "/",
		Addr:     addr,
		evalPath: filepath.Join(filepath.Dir(erl), "erl_call"),
		evalArgs: []string{"-address", testserver.Addr(nodePort), "-c", cookie, "-e"},
	}
}

// SyncQueues stores the queues declared so far. RabbitMQ 3.10 does that lazily,
// and a kill that comes first leaves a quorum queue without a leader.
func (s *Server) SyncQueues() error { return s.Eval("[dets:sync(T) || T <- dets:all()]") }

// Eval runs Erlang expressions in the broker, as `rabbitmqctl eval` does but
// without starting a second node.
func (s *Server) Eval(format string, args ...any) error {
	cmd := exec.Command(s.evalPath, append([]string{"-h", "test" + rand.Text()}, s.evalArgs...)...)
	cmd.Stdin = strings.NewReader(fmt.Sprintf(format, args...) + ".\n")
	if output, err := cmd.CombinedOutput(); err != nil || !strings.HasPrefix(string(output), "{ok,") {
		return fmt.Errorf("evaluating %s: %s: %v", format, output, cmd.ProcessState)
	}
	return nil
}
