package peers

import (
	"flag"
	"fmt"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/test/internal/workload"
	"github.com/sagabus/sagabus/test/testserver/azurite"
	"github.com/sagabus/sagabus/test/testserver/rabbitmq"
	"github.com/sagabus/sagabus/test/testserver/redis"
)

var (
	rounds   = flag.Int("rounds", 0, "how often each library runs each row; without it nothing runs")
	selected = flag.String("rows", "", "a regular expression for the names of the rows to run")
	scale    = flag.Float64("scale", 1, "multiplies the number of messages and orders")
	alone    = flag.Bool("alone", false, "run only the first contender of each row, as for -cpuprofile")
)

// run does n of something on the server at a URL.
type run func(t *testing.T, url string, n int) workload.Result

// contender's n keeps it busy for a few seconds. It is the same for all of a
// row where they share a server, whose speed may depend on the depth.
type contender struct {
	name string
	n    int
	run  run
}

// row compares the first contender with each other one.
type row struct {
	name string
	// isLatency shows the time of one, in place of the rate.
	isLatency  bool
	server     func(*testing.T) (url string)
	contenders []contender
}

var rows = []row{
	{"orders-sqlite", false, embedded, []contender{
		us(4000, workload.Orders),
		{"DBOS, 1 connection", 600, dbosOrders(1)},
		{"DBOS, 8 connections", 600, dbosOrders(8)},
	}},
	{"idle-sqlite", true, embedded, []contender{
		us(60, workload.IdleOrder),
		{"DBOS", 60, dbosIdleOrder},
		{"six bare commits", 60, sixCommits},
	}},
	{"consume-sqlite", false, embedded, []contender{
		us(30_000, workload.Consume),
		{"River, FULL", 4000, riverConsume(full)},
		{"River, NORMAL", 4000, riverConsume(normal)},
	}},
	{"send-sqlite", false, embedded, []contender{us(30_000, workload.Send), {"River", 2000, riverSend}}},
	{"send-rabbitmq", false, onRabbitMQ, []contender{
		us(15_000, workload.Send),
		{"watermill-amqp", 15_000, watermillSend},
		{"amqp091-go", 15_000, amqpSend},
	}},
	{"consume-rabbitmq", false, onRabbitMQ, []contender{
		us(20_000, workload.Consume),
		{"watermill-amqp, 64 subscriptions", 20_000, watermillConsume(workload.Workers)},
		{"watermill-amqp, 1 subscription", 20_000, watermillConsume(1)},
		{"amqp091-go", 20_000, amqpConsume},
		{"Sagabus, prefetch=2048", 20_000, us(0, workload.Consume).with("?prefetch=2048").run},
	}},
	{"consume-redis", false, onRedis, []contender{us(20_000, workload.Consume), {"asynq", 20_000, asynqConsume}}},
	{"consume-azurite", false, onAzurite, []contender{us(800, workload.Consume), {"azqueue", 800, azqueueConsume}}},
}

func embedded(*testing.T) string     { return "" }
func onRabbitMQ(t *testing.T) string { return rabbitmq.Start(t).URL }
func onRedis(t *testing.T) string    { return redis.Start(t, "--appendfsync", "everysec").URL }
func onAzurite(t *testing.T) string  { return azurite.Start(t).URL }

func us(n int, work func(testing.TB, *backend.Backend, int) workload.Result) contender {
	return contender{"Sagabus", n, func(t *testing.T, url string, n int) workload.Result {
		if url == "" {
			url = workload.SQLite(t)
		}
		return work(t, workload.Open(t, url), n)
	}}
}

func (c contender) with(parameters string) contender {
	return contender{c.name, c.n, func(t *testing.T, url string, n int) workload.Result { return c.run(t, url+parameters, n) }}
}

func TestPeers(t *testing.T) {
	if *rounds < 1 {
		t.Skip("a measurement: ask for it with -rounds 5")
	}
	pattern, err := regexp.Compile(*selected)
	workload.Must(t, err)
	chosen := slices.DeleteFunc(slices.Concat(rows, postgresRows, outboxRows), func(r row) bool { return !pattern.MatchString(r.name) })
	if len(chosen) == 0 {
		t.Fatalf("no row matches %q: README.md lists them", *selected)
	}
	fmt.Println("| Work | Sagabus | Peer | The peer's | Times as fast |\n|---|---|---|---|---|")
	for _, r := range chosen {
		if *alone {
			r.contenders = r.contenders[:1]
		}
		t.Run(r.name, func(t *testing.T) { r.print(r.measure(t)) })
	}
}

// measure returns each contender's rate in each round. They take turns at going
// first, so that none always meets a cold server or another's leftovers.
func (r row) measure(t *testing.T) [][]float64 {
	url := r.server(t)
	rates := make([][]float64, len(r.contenders))
	for round := range *rounds {
		for turn := range r.contenders {
			i := (round + turn) % len(r.contenders)
			c := r.contenders[i]
			runtime.GC()
			if !t.Run(c.name, func(t *testing.T) {
				rates[i] = append(rates[i], c.run(t, url, max(int(float64(c.n)**scale), 1)).Rate())
			}) {
				t.FailNow()
			}
		}
	}
	return rates
}

func (r row) print(rates [][]float64) {
	if len(rates) == 1 {
		fmt.Println("|", r.name, "|", r.figure(rates[0]), "| | | |")
	}
	for i := 1; i < len(rates); i++ {
		ratios := make([]float64, *rounds)
		for round := range ratios {
			ratios[round] = rates[0][round] / rates[i][round]
		}
		cells := []string{r.name, r.figure(rates[0]), r.contenders[i].name, r.figure(rates[i]), summary(ratios, 2, "×")}
		fmt.Println("|", strings.Join(cells, " | "), "|")
	}
}

func (r row) figure(rates []float64) string {
	if !r.isLatency {
		return summary(rates, 0, "/s")
	}
	millis := make([]float64, len(rates))
	for i, rate := range rates {
		millis[i] = 1000 / rate
	}
	return summary(millis, 2, " ms")
}

// summary gives the median and the range.
func summary(values []float64, decimals int, unit string) string {
	sorted, last := slices.Sorted(slices.Values(values)), len(values)-1
	median := (sorted[last/2] + sorted[(last+1)/2]) / 2
	return fmt.Sprintf("%.*f%s (%.*f to %.*f)", decimals, median, unit, decimals, sorted[0], decimals, sorted[last])
}
