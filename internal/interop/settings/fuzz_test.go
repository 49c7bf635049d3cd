package settings

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

func FuzzFile(f *testing.F) {
	f.Add([]byte(`{"extensions": {"queues": {"batchSize": 16, "maxPollingInterval": "00:00:02", "maxDequeueCount": "5"}}, "functionTimeout": "-1"}`))
	f.Add([]byte("{ // a comment\r\n\"queues__newBatchThreshold\": [1, {\"a\": null}], \"LockSagas\": \"False\",\r\n}"))
	f.Add([]byte(`{"a": {"b": 1}, "A:B": 2}`))
	f.Add([]byte(`{"queues": {"batchSize": 2147483647, "maxPollingInterval": "99999.99:59:59"}}`))
	path := filepath.Join(f.TempDir(), hostFile)
	read := func(t *testing.T, content []byte) (layer, error) {
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
		return readFile(path)
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		l, err := read(t, content)
		if utf8.Valid(content) && !bytes.HasPrefix(content, []byte("\ufeff")) {
			wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(content)
			if saved, savedErr := read(t, wide); (err == nil) != (savedErr == nil) || !reflect.DeepEqual(l, saved) {
				t.Errorf("it reads as %v (%v), and saved as UTF-16 as %v (%v)", l, err, saved, savedErr)
			}
		}
		s := &Settings{layers: []layer{l}}
		if q, err := s.Queues(); err == nil && (q.Concurrency < 0 || q.MaxDequeueCount < 0 || q.MaxPoll != 0 && q.MaxPoll < time.Millisecond) {
			t.Errorf("the queue settings are %+v", q)
		}
		if limit, err := s.FunctionTimeout(); err == nil && limit != 0 && limit < time.Second {
			t.Errorf("the timeout is %v", limit)
		}
	})
}

func FuzzTimeSpan(f *testing.F) {
	for _, seed := range []string{"00:00:02", "1.02:03:04.5", "7", "99999.99:59:59.9999999999", "0:60", "-1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		d, isValid := parseTimeSpan(text)
		if !isValid {
			return
		}
		const day = 24 * time.Hour
		written := fmt.Sprintf("%d.%02d:%02d:%02d.%09d", d/day, d%day/time.Hour, d%time.Hour/time.Minute, d%time.Minute/time.Second, d%time.Second)
		if again, isValid := parseTimeSpan(written); d < 0 || d/day <= 99_999 && (!isValid || again != d) {
			t.Errorf("it reads as %v, and written as %s as %v", d, written, again)
		}
	})
}
