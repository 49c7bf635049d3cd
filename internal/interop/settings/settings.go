// Package settings reads the environment and, beneath it, the settings files of
// Azure Functions and WebJobs. Keys are as in .NET: they ignore case, and ":" or
// "__" separates their levels.
package settings

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// hostSection is where the Functions host keeps host.json among its settings,
// and so how the environment overrides that file.
const hostSection = "AzureFunctionsJobHost:"

// Setting is a value with its origin. The zero value is one that is not set.
type Setting struct {
	Value string
	// Origin names the key, and its file if it has one.
	Origin string
}

// layer maps folded keys to the settings of one source.
type layer map[string]Setting

// Settings holds its sources, the strongest first.
type Settings struct{ layers []layer }

// Load reads the environment and the settings files of a folder. A file may be
// missing, but one that is there must be readable.
func Load(dir string) (*Settings, error) { return loadLayers(dir, func(string) bool { return true }) }

// LoadFor is Load for a program that wants only some keys, and may not know of the files.
// It passes over a file that is broken, unless that names one of the keys.
func LoadFor(dir string, keys ...string) (*Settings, error) {
	return loadLayers(dir, func(path string) bool {
		text, _ := readText(path) // what cannot be read names nothing
		return slices.ContainsFunc(keys, func(key string) bool { return strings.Contains(fold(string(text)), fold(key)) })
	})
}

func loadLayers(dir string, isNeeded func(path string) bool) (*Settings, error) {
	s := &Settings{layers: []layer{environment()}}
	files := []string{localFile}
	if stage := s.Get("DOTNET_ENVIRONMENT", "ASPNETCORE_ENVIRONMENT", "AZURE_FUNCTIONS_ENVIRONMENT").Value; stage != "" {
		files = append(files, "appsettings."+stage+".json")
	}
	for _, name := range append(files, "appsettings.json", hostFile) {
		path := filepath.Join(dir, name)
		if l, err := readFile(path); err == nil {
			s.layers = append(s.layers, l)
		} else if isNeeded(path) {
			return nil, err
		}
	}
	return s, nil
}

func environment() layer {
	l := layer{}
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		key := fold(name)
		// App Service passes its connection strings under this prefix.
		if rest, found := strings.CutPrefix(key, "customconnstr_"); found {
			key = "connectionstrings:" + rest
		}
		if value != "" {
			l[key] = Setting{Value: value, Origin: name}
		}
	}
	return l
}

func fold(key string) string {
	return strings.ToLower(strings.ReplaceAll(strings.TrimSpace(key), "__", ":"))
}

// Get returns the first of the keys in the strongest source that has any. An
// empty value counts as not set.
func (s *Settings) Get(keys ...string) Setting {
	for _, l := range s.layers {
		if found := l.get(keys...); found.Value != "" {
			return found
		}
	}
	return Setting{}
}

func (l layer) get(keys ...string) (found Setting) {
	for _, key := range keys {
		found = cmp.Or(found, l[fold(key)])
	}
	return found
}

// IsHosted reports whether Azure Functions or WebJobs started this process.
func IsHosted() bool {
	return os.Getenv("FUNCTIONS_CUSTOMHANDLER_PORT") != "" || os.Getenv("WEBJOBS_NAME") != ""
}

// Expander returns a function that fills in each %name% of a text: from the
// resolver, which may be nil, and else from the working directory's settings,
// which it reads when it first needs them.
func Expander(resolver func(name string) (string, bool)) func(string) (string, error) {
	load := sync.OnceValues(func() (*Settings, error) { return Load(".") })
	return func(text string) (string, error) {
		return expand(text, func(name string) (_ string, err error) {
			if resolver != nil {
				defer func() {
					if cause := recover(); cause != nil {
						err = fmt.Errorf("the name resolver panicked on %.80q: %v", name, cause)
					}
				}()
				if value, found := resolver(name); found {
					return value, nil
				}
			}
			s, err := load()
			if err != nil {
				return "", err
			}
			return s.Get(name).Value, nil
		})
	}
}

func expand(text string, lookUp func(name string) (string, error)) (string, error) {
	parts := strings.Split(text, "%")
	if len(parts)%2 == 0 {
		return "", fmt.Errorf("%.80q has a %% without its partner: write %%name%%", text)
	}
	for i := 1; i < len(parts); i += 2 {
		value, err := lookUp(parts[i])
		if err != nil {
			return "", err
		}
		switch value = strings.Trim(value, " \t\r\n\"'"); {
		case value == "":
			return "", fmt.Errorf("%.80q needs the setting %.80q: put it in the environment, local.settings.json or appsettings.json", text, parts[i])
		case strings.ContainsAny(value, "=;:@/"):
			// Not shown, since it may be a connection string.
			return "", fmt.Errorf("the setting %.80q holds no queue or container name: name another in %.80q", parts[i], text)
		}
		parts[i] = value
	}
	return strings.Join(parts, ""), nil
}
