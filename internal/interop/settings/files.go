package settings

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/tailscale/hujson"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	localFile = "local.settings.json"
	hostFile  = "host.json"
)

// The rest of the parser's message can quote a secret.
var position = regexp.MustCompile(`line \d+, column \d+`)

// Parse reads JSON as Visual Studio saves it: perhaps with a byte-order mark,
// comments and trailing commas. A missing or blank file gives nil.
func Parse(path string) (*hujson.Value, error) {
	text, err := readText(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil || len(bytes.TrimSpace(text)) == 0 {
		return nil, err
	}
	root, err := hujson.Parse(append(text, '\n')) // ends a comment on the last line
	if err != nil {
		return nil, fmt.Errorf("%s is not JSON at %s: check the quotes, commas and backslashes there", path, position.FindString(err.Error()))
	}
	if root.Value.Kind() != '{' {
		return nil, fmt.Errorf("%s holds no JSON object: put its settings in { }", path)
	}
	return &root, nil
}

func readText(path string) ([]byte, error) {
	text, err := os.ReadFile(path)
	if err == nil {
		text, _, err = transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), text)
	}
	return text, err
}

func readFile(path string) (layer, error) {
	root, err := Parse(path)
	if root == nil {
		return nil, err
	}
	name, l := filepath.Base(path), layer{}
	err = flatten("", root.Value, func(key, value string) error {
		setting := Setting{Value: value, Origin: key + " in " + name}
		switch key = fold(key); name {
		case localFile:
			key = strings.TrimPrefix(key, "values:")
		case hostFile:
			key = fold(hostSection) + key
		}
		if other, isTaken := l[key]; isTaken && other.Value != value {
			return fmt.Errorf("%s is given twice: keep one", setting.Origin)
		}
		l[key] = setting
		return nil
	})
	if name == localFile && strings.EqualFold(l.get("IsEncrypted").Value, "true") {
		return nil, fmt.Errorf("%s is encrypted: run func settings decrypt", path)
	}
	return l, err
}

// flatten visits each value that is set, under its path.
func flatten(path string, value hujson.ValueTrimmed, visit func(key, value string) error) error {
	var errs []error
	switch v := value.(type) {
	case *hujson.Object:
		for _, member := range v.Members {
			key := strings.TrimPrefix(path+":"+member.Name.Value.(hujson.Literal).String(), ":")
			errs = append(errs, flatten(key, member.Value.Value, visit))
		}
	case *hujson.Array:
		for i, element := range v.Elements {
			errs = append(errs, flatten(fmt.Sprint(path, ":", i), element.Value, visit))
		}
	case hujson.Literal:
		if text := v.String(); v.Kind() != 'n' && text != "" {
			return visit(path, text)
		}
	}
	return errors.Join(errs...)
}
