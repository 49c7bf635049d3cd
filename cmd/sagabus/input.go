package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sagabus/sagabus/internal/ops/inspect"
)

// maxInput bounds what is checked in memory before any of it is sent.
const maxInput = 256 << 20

// interruptible stops waiting for a read that only the user can end.
func interruptible[T any](ctx context.Context, read func() (T, error)) (value T, err error) {
	type result struct {
		value T
		err   error
	}
	done := make(chan result, 1)
	go func() {
		value, err := read()
		done <- result{value, err}
	}()
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
		return value, ctx.Err()
	}
}

// readText reads a file or, for "-", standard input. A byte-order mark chooses
// the encoding, as Windows PowerShell writes UTF-16.
func readText(ctx context.Context, path string) ([]byte, error) {
	return interruptible(ctx, func() (_ []byte, err error) {
		file := os.Stdin
		if path != "-" {
			if file, err = os.Open(path); err != nil {
				return nil, inspect.Invalid("%w", err)
			}
			defer file.Close()
		}
		text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxInput+1))
		if len(text) > maxInput {
			return nil, inspect.Invalid("the input is over %d MiB: split it", maxInput>>20)
		}
		return text, err
	})
}

// splitJSON returns the values of a text, without their layout. They may be one
// to a line, or laid out over several.
func splitJSON(text []byte) (values [][]byte, err error) {
	lineAt := func(offset int64) int { return 1 + bytes.Count(text[:min(int(offset), len(text))], []byte("\n")) }
	for decoder := json.NewDecoder(bytes.NewReader(text)); ; {
		rest := bytes.TrimLeft(text[decoder.InputOffset():], " \t\r\n")
		start := int64(len(text) - len(rest))
		var value json.RawMessage
		switch err := decoder.Decode(&value); {
		case errors.Is(err, io.EOF) && values == nil:
			return nil, inspect.Invalid("the input is empty: pass JSON, or {} for a message without fields")
		case errors.Is(err, io.EOF):
			return values, nil
		case err != nil:
			return nil, inspect.Invalid("the value that starts on line %d is not JSON (%w); if a shell took its double quotes away, put it in a file", lineAt(start), err)
		case !utf8.Valid(value):
			return nil, inspect.Invalid("the value that starts on line %d is not UTF-8: save the file as UTF-8", lineAt(start))
		}
		var compact bytes.Buffer
		_ = json.Compact(&compact, value) // it was just decoded
		values = append(values, compact.Bytes())
	}
}
