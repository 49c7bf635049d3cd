package afbus

import (
	"bytes"
	"encoding/json"
	"errors"
	"regexp"
	"strings"
)

// WithoutTypeNames removes what Json.NET adds to name types, which would not fit
// a Go map or slice.
func WithoutTypeNames(body []byte) ([]byte, error) {
	if body = bytes.TrimPrefix(body, []byte("\ufeff")); !json.Valid(body) {
		return nil, errors.New("its body is not JSON: have the sender use AFBus's JSON serializer")
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	var value any
	if err := decoder.Decode(&value); err != nil {
		return nil, err
	}
	return encode(unwrap(value)), nil
}

func unwrap(value any) any {
	switch v := value.(type) {
	case []any:
		for i := range v {
			v[i] = unwrap(v[i])
		}
	case map[string]any:
		delete(v, "$type")
		for name, member := range v {
			if v[name] = unwrap(member); len(v) == 1 && (name == "$values" || name == "$value") {
				return v[name]
			}
		}
	}
	return value
}

// WithTypeName adds the "$type" member by which Json.NET reads an object.
func WithTypeName(body []byte, dotNetType string) string {
	members, isObject := bytes.CutPrefix(body, []byte("{"))
	if !isObject || bytes.HasPrefix(members, []byte(`"$type"`)) {
		return string(body)
	}
	quoted := encode(dotNetType)
	if string(members) != "}" {
		quoted = append(quoted, ',')
	}
	return `{"$type":` + string(quoted) + string(members)
}

var assemblyDetail = regexp.MustCompile(`(?i),\s*(Version|Culture|PublicKeyToken)=[^,\]]*`)

// SplitType cuts an assembly-qualified name in two, and drops the versions in
// it, which change with every build.
func SplitType(qualified string) (class, assembly string) {
	qualified = assemblyDetail.ReplaceAllString(qualified, "")
	// A generic class has its arguments' assemblies in brackets.
	afterArguments := strings.LastIndexByte(qualified, ']') + 1
	rest, assembly, _ := strings.Cut(qualified[afterArguments:], ",")
	return strings.ReplaceAll(qualified[:afterArguments]+rest, " ", ""), strings.TrimSpace(assembly)
}
