// Package bindings reads the tags with which a handler names its blobs, and fills
// their paths from a message, as the bindings of WebJobs and Functions do.
package bindings

import (
	"encoding"
	"errors"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"strconv"
	"strings"
)

// Set is the bindings of one handler, in the order of its struct's fields.
type Set []Binding

// Binding is one blob that a handler reads or writes.
type Binding struct {
	IsOutput, IsOptional bool
	Container            string
	// name has a placeholder for each entry of fields.
	name   string
	fields map[string][]int
}

// wholeMessage is WebJobs' name for a message that is itself a string.
const wholeMessage = "queueTrigger"

var placeholder = regexp.MustCompile(`\{[^{}]*\}`)

// Resolver checks a container's name and a sample of a blob's, and returns the
// container's with its settings filled in.
type Resolver func(container, sample string) (string, error)

// Declare reads the tags of a struct of streams, and reports every mistake.
func Declare(message, streams reflect.Type, resolve Resolver) (set Set, _ error) {
	if streams.Kind() != reflect.Struct {
		return nil, fmt.Errorf("%s cannot hold blobs: use a struct of io.Reader and io.Writer fields", streams)
	}
	var errs []error
	for field := range streams.Fields() {
		b, err := declare(message, field, resolve)
		if set = append(set, b); err != nil {
			errs = append(errs, fmt.Errorf("the blob %s of %s: %w", field.Name, streams, err))
		}
	}
	return set, errors.Join(errs...)
}

func declare(message reflect.Type, field reflect.StructField, resolve Resolver) (b Binding, err error) {
	b = Binding{IsOutput: field.Type == reflect.TypeFor[io.Writer](), IsOptional: field.Tag.Get("optional") == "true", fields: map[string][]int{}}
	container, name, hasName := strings.Cut(strings.TrimSpace(field.Tag.Get("blob")), "/")
	switch {
	case !field.IsExported() || !b.IsOutput && field.Type != reflect.TypeFor[io.Reader]():
		return b, errors.New("make it an exported io.Reader or io.Writer")
	case !hasName:
		return b, errors.New(`give it a tag such as blob:"container/{Field}.png"`)
	case strings.ContainsAny(container, "{}"):
		return b, errors.New("a message may not choose the container: write its name, or %setting%")
	}
	sample := placeholder.ReplaceAllString(name, "x")
	if strings.ContainsAny(sample, "{}") {
		return b, fmt.Errorf("%.120q has a brace without its partner", name)
	}
	b.name = name
	b.Container, err = resolve(container, sample)
	for _, p := range placeholder.FindAllString(name, -1) {
		var fieldErr error
		b.fields[p], fieldErr = findField(message, strings.TrimSpace(p[1:len(p)-1]))
		err = errors.Join(err, fieldErr)
	}
	return b, err
}

// findField returns the way to a field, which goes by its Go or JSON name in any case.
func findField(t reflect.Type, path string) (index []int, _ error) {
	if t = pointee(t); t.Kind() == reflect.Struct || !strings.EqualFold(path, wholeMessage) {
		for name := range strings.SplitSeq(path, ".") {
			field, found := fieldNamed(t, name)
			if !found {
				return nil, fmt.Errorf("%s has no exported field %.80q; {%s} stands for a message that is a string", t, name, wholeMessage)
			}
			index, t = append(index, field.Index...), pointee(field.Type)
		}
	}
	if _, err := text(reflect.New(t).Elem()); errors.Is(err, errNotText) {
		return nil, fmt.Errorf("{%s} is a %s: %w", path, t, err)
	}
	return index, nil
}

func fieldNamed(t reflect.Type, name string) (match reflect.StructField, found bool) {
	if t.Kind() != reflect.Struct || name == "" {
		return match, false
	}
	for _, field := range reflect.VisibleFields(t) {
		jsonName, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if field.IsExported() && (field.Name == name || !found && (strings.EqualFold(field.Name, name) || strings.EqualFold(jsonName, name))) {
			match, found = field, true
		}
	}
	return match, found
}

var errNotText = errors.New("use a string, an integer or an encoding.TextMarshaler")

// text takes an addressable value.
func text(v reflect.Value) (string, error) {
	switch marshaler, marshals := v.Addr().Interface().(encoding.TextMarshaler); {
	case marshals:
		out, err := marshaler.MarshalText()
		return string(out), err
	case v.Kind() == reflect.String:
		return v.String(), nil
	case v.CanInt():
		return strconv.FormatInt(v.Int(), 10), nil
	case v.CanUint():
		return strconv.FormatUint(v.Uint(), 10), nil
	}
	return "", errNotText
}

// Name fills the blob's name from a pointer to the message.
func (b Binding) Name(message reflect.Value) (string, error) {
	var errs []error
	name := placeholder.ReplaceAllStringFunc(b.name, func(p string) (value string) {
		v := follow(message)
		for _, i := range b.fields[p] {
			if v.IsValid() {
				v = follow(v.Field(i))
			}
		}
		var err error
		if v.IsValid() {
			value, err = text(v)
		}
		if err != nil || value == "" {
			errs = append(errs, err, fmt.Errorf("the message has no value for %s of the blob %s/%s: have its sender fill that field", p, b.Container, b.name))
		}
		return value
	})
	return name, errors.Join(errs...)
}

func pointee(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}

func follow(v reflect.Value) reflect.Value {
	for v.Kind() == reflect.Pointer {
		v = v.Elem()
	}
	return v
}
