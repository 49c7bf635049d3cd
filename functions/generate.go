package functions

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/interop/settings"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/message/seam"
)

const (
	functionFile = "function.json"
	queueTrigger = "queueTrigger"
	// binary has the host pass on a message's bytes untouched.
	binary = "binary"
)

type functionConfig struct {
	Bindings []binding `json:"bindings"`
}

type binding struct {
	Name       string `json:"name"`
	Type       string `json:"type"`
	Direction  string `json:"direction"`
	QueueName  string `json:"queueName,omitempty"`
	Connection string `json:"connection,omitempty"`
	DataType   string `json:"dataType,omitempty"`
	Schedule   string `json:"schedule,omitempty"`
}

// The host's own tries are only for outages, so they are spread out. It is told to
// decode nothing, because it would poison every message that is not in base64.
const hostConfig = `{
  "version": "2.0",
  "customHandler": {
    "description": {
      "defaultExecutablePath": %s
    }
  },
  "extensionBundle": {
    "id": "Microsoft.Azure.Functions.ExtensionBundle",
    "version": "[4.*, 5.0.0)"
  },
  "extensions": {
    "queues": {
      "messageEncoding": "none",
      "maxPollingInterval": "00:00:03",
      "visibilityTimeout": "00:00:30"
    }
  }
}
`

var functionPattern = regexp.MustCompile(`^[a-z][a-z0-9_-]{0,126}$`)

// Generate writes a Function app into a folder: a function.json for each
// container, one for a housekeeping timer, one for a timer that sends recurring
// messages if there are any and, unless there is one, a host.json
// that starts the executable of this name. Queue names get the prefix of the
// container's back end, or else SAGABUS_PREFIX; a %name% is left to the host. It
// needs no storage, and writes nothing if a name is wrong.
func Generate(dir, executable string, containers ...*handlers.HandlersContainer) error {
	a := newApp(containers)
	s, err := settings.Load(dir)
	if err = errors.Join(err, a.err); err != nil {
		return err
	}
	if executable == "" {
		return errors.New(`the executable has no name: pass one, such as "handler"`)
	}
	triggers := map[string]binding{housekeeping: {Name: "timer", Type: "timerTrigger", Direction: "in", Schedule: "0 */5 * * * *"}}
	for _, f := range a.functions {
		queue, err := f.queue(s)
		if err != nil {
			return err
		}
		triggers[f.name] = binding{Name: "message", Type: queueTrigger, Direction: "in", QueueName: queue, Connection: settings.HostStorage, DataType: binary}
		if f.container.HasSchedules {
			triggers[schedules] = binding{Name: "timer", Type: "timerTrigger", Direction: "in", Schedule: everyMinute}
		}
	}
	for name, b := range triggers {
		text, _ := json.MarshalIndent(functionConfig{Bindings: []binding{b}}, "", "  ") // strings cannot fail
		if err := os.MkdirAll(filepath.Join(dir, name), 0o777); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, name, functionFile), append(text, '\n'), 0o666); err != nil {
			return err
		}
	}
	path := filepath.Join(dir, "host.json")
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	quoted, _ := json.Marshal(executable)
	return os.WriteFile(path, fmt.Appendf(nil, hostConfig, quoted), 0o666)
}

// queue returns the name of the queue that the host is to read.
func (f *function) queue(s *settings.Settings) (string, error) {
	config := f.container.Config
	prefix, err := names.Prefix(s.Get("SAGABUS_PREFIX").Value)
	if config.Backend != nil {
		prefix, err = seam.Open(config.Backend).Prefix, seam.Open(config.Backend).Err
	}
	queue := strings.TrimSpace(f.container.Name)
	if err == nil && !strings.Contains(queue, "%") {
		queue, err = names.Service(prefix, queue)
	}
	if err == nil && !functionPattern.MatchString(f.name) {
		err = fmt.Errorf("%.80q cannot name a function: start the service's name with a letter", f.name)
	}
	if custom := strings.TrimSpace(config.PoisonQueue); custom != "" && names.IsPoison(queue) {
		queue = custom
	}
	return names.Queue(prefix, queue), err
}
