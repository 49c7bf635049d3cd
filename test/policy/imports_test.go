// Package policy checks the repository's own rules.
package policy

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const (
	root   = "../.."
	module = "github.com/sagabus/sagabus/"
)

func relative(text string) string { return strings.ReplaceAll(text, module, "./") }

// list maps each package, without the module's path, to the words of a template.
func list(t *testing.T, template string, args ...string) map[string][]string {
	command := exec.Command("go", append([]string{"list", "-f", "{{.ImportPath}} " + template}, args...)...)
	command.Dir = root
	out, err := command.Output()
	if err != nil {
		t.Fatal(err)
	}
	all := map[string][]string{}
	for line := range strings.Lines(relative(string(out))) {
		fields := strings.Fields(line)
		all[fields[0]] = fields[1:]
	}
	return all
}

// dependencies maps each package to all it links.
func dependencies(t *testing.T) map[string][]string { return list(t, `{{join .Deps " "}}`, "./...") }

// layers lists the public packages from the bottom up. None may link one of a
// higher layer.
var layers = [][]string{
	{"./bus", "./codec/", "./transport", "./persistence", "./claimcheck"},
	{"./transport/", "./persistence/", "./claimcheck/"},
	{"./backend"},
	{"./backend/"},
	{"./handlers", "./sendonly"},
	{"./saga", "./outbox"},
	{"./outbox/"},
	{"./workqueue", "./functions", "./bustest", "./dashboard", "./admin"},
}

func layerOf(pkg string) int {
	return slices.IndexFunc(layers, func(members []string) bool {
		return slices.ContainsFunc(members, func(m string) bool { return m == pkg || strings.HasSuffix(m, "/") && strings.HasPrefix(pkg, m) })
	})
}

func TestImportsPointOneWay(t *testing.T) {
	all := dependencies(t)
	for pkg, deps := range all {
		for _, dep := range deps {
			if layerOf(pkg) >= 0 && layerOf(dep) > layerOf(pkg) {
				t.Errorf("%s links %s, which lies above it", pkg, dep)
			}
		}
	}
	for _, dep := range all["./bus"] {
		if layerOf(dep) >= 0 || dep == "./internal/store/storage" || dep == "database/sql" {
			t.Errorf("bus does no I/O, but links %s", dep)
		}
	}
}

func TestAProgramLinksOnlyTheClientsOfItsDrivers(t *testing.T) {
	clients := map[string]string{"amqp091-go": "/rabbitmq", "go-redis": "/redis", "jackc/pgx": "/postgres", "azservicebus": "/servicebus", "go-sql-driver": "none", "otel/sdk": "none", "spf13/cobra": "none"}
	checked := 0
	for pkg, deps := range dependencies(t) {
		if layerOf(pkg) < 0 {
			continue
		}
		checked++
		for client, driver := range clients {
			if !strings.HasSuffix(pkg, driver) && (pkg != "./outbox/pgxdb" || driver != "/postgres") && slices.ContainsFunc(deps, func(dep string) bool { return strings.Contains(dep, client) }) {
				t.Errorf("%s links %s", pkg, client)
			}
		}
	}
	if checked < 20 {
		t.Errorf("only %d public packages were found", checked)
	}
}
