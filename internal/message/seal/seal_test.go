package seal

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func key(id string, fill byte) Key {
	return Key{ID: id, Secret: bytes.Repeat([]byte{fill}, SecretSize)}
}

func ring(tb testing.TB, keys ...Key) *Ring {
	tb.Helper()
	r, err := NewRing(keys, false)
	if err != nil {
		tb.Fatal(err)
	}
	return r
}

func sealStream(r *Ring, content []byte, place ...string) []byte {
	stored, _ := io.ReadAll(r.SealStream(bytes.NewReader(content), place...)) // memory cannot fail
	return stored
}

func openStream(r *Ring, stored []byte, place ...string) ([]byte, error) {
	content, err := r.OpenStream(iotest.DataErrReader(bytes.NewReader(stored)), place...)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(content)
}

var forms = map[string]struct {
	seal func(*Ring, []byte, ...string) []byte
	open func(*Ring, []byte, ...string) ([]byte, error)
}{"record": {(*Ring).Seal, (*Ring).Open}, "stream": {sealStream, openStream}}

func TestAnyKeyOfTheRingOpensAndClearDataPasses(t *testing.T) {
	old, both := ring(t, key("old", 1)), ring(t, key("new", 2), key("old", 1))
	for name, form := range forms {
		for _, size := range []int{0, 1, MaxHeaderSize, chunkSize - 1, chunkSize, chunkSize + 1, 3 * chunkSize} {
			content := bytes.Repeat([]byte("s"), size)
			for want, stored := range map[string][]byte{"": content, "old": form.seal(old, content, "a"), "new": form.seal(both, content, "a")} {
				got, err := form.open(both, stored, "a")
				if id, _ := KeyOf(stored); err != nil || !bytes.Equal(got, content) || id != want {
					t.Errorf("a %s of %d bytes under %q: %d bytes under %q, %v", name, size, want, len(got), id, err)
				}
			}
		}
		if bytes.Equal(form.seal(old, nil, "a"), form.seal(old, nil, "a")) {
			t.Errorf("two of one %s are equal", name)
		}
	}
}

func TestEveryChangedBitAndEveryOtherPlaceIsRefused(t *testing.T) {
	r := ring(t, key("k1", 1))
	for name, form := range forms {
		stored := form.seal(r, []byte("personal"), "ab", "c")
		refuses := func(what string, stored []byte, place ...string) {
			if got, err := form.open(r, stored, place...); !errors.Is(err, ErrChanged) {
				t.Errorf("a %s with %s: %q, %v", name, what, got, err)
			}
		}
		for bit := range 8 * len(stored) {
			changed := slices.Clone(stored)
			changed[bit/8] ^= 1 << (bit % 8)
			refuses(fmt.Sprint("bit ", bit, " changed"), changed, "ab", "c")
		}
		for size := len(magic) / 2; size < len(stored); size++ {
			refuses(fmt.Sprint("only ", size, " bytes"), stored[:size], "ab", "c")
		}
		refuses("a byte more", append(slices.Clone(stored), 0), "ab", "c")
		refuses("another place", stored, "a", "bc")
	}
}

func TestChunksCannotBeMovedOrDropped(t *testing.T) {
	const whole = chunkSize + tagSize
	r := ring(t, key("k1", 1))
	stored := sealStream(r, make([]byte, 2*chunkSize))
	at := len(stored) - 2*whole - tagSize
	head, first, second, last := stored[:at], stored[at:at+whole], stored[at+whole:at+2*whole], stored[at+2*whole:]
	for name, parts := range map[string][][]byte{
		"swapped": {head, second, first, last}, "cut at a chunk's end": {head, first, second}, "one dropped": {head, first, last},
	} {
		if _, err := openStream(r, slices.Concat(parts...)); !errors.Is(err, ErrChanged) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestABrokenSourceIsNeitherAnEndNorAChange(t *testing.T) {
	r := ring(t, key("k1", 1))
	breaking := func(start []byte) io.Reader {
		return io.MultiReader(bytes.NewReader(start), iotest.ErrReader(io.ErrUnexpectedEOF))
	}
	if _, err := io.ReadAll(r.SealStream(breaking([]byte("a")))); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("sealing: %v", err)
	}
	content, err := r.OpenStream(breaking(sealStream(r, make([]byte, 500))[:300]))
	if err == nil {
		_, err = io.ReadAll(content)
	}
	if !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("opening: %v", err)
	}
}

func TestAStreamTakesTheMemoryOfAChunk(t *testing.T) {
	r, content := ring(t, key("k1", 1)), make([]byte, 16<<20)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	opened, err := r.OpenStream(r.SealStream(bytes.NewReader(content)))
	if err != nil {
		t.Fatal(err)
	}
	n, err := io.Copy(io.Discard, opened)
	if runtime.ReadMemStats(&after); err != nil || int(n) != len(content) || after.TotalAlloc-before.TotalAlloc > 1<<20 {
		t.Errorf("%d bytes took %d of memory: %v", n, after.TotalAlloc-before.TotalAlloc, err)
	}
}

func TestAMissingOrWrongKeyIsNamed(t *testing.T) {
	for name, form := range forms {
		stored := form.seal(ring(t, key("k1", 1)), []byte("personal"))
		for i, r := range []*Ring{nil, ring(t, key("k2", 1)), ring(t, key("k1", 2))} {
			_, err := form.open(r, stored)
			if missing, ok := errors.AsType[*MissingKeyError](err); !ok || *missing != (MissingKeyError{ID: "k1", IsDifferent: i == 2}) || !errors.Is(err, ErrNoKey) {
				t.Errorf("a %s and ring %d: %v", name, i, err)
			}
		}
	}
}

func TestStandbyEndsWithTheFirstSealedData(t *testing.T) {
	r, _ := NewRing([]Key{key("k1", 1)}, true)
	if _, err := r.Open([]byte("clear")); err != nil || IsSealed(r.Seal([]byte("a"))) || string(r.Digest([]byte("a"))) != "a" {
		t.Fatalf("a ring on standby seals: %v", err)
	}
	if _, err := r.Open(ring(t, key("k1", 1)).Seal(nil)); err != nil || !IsSealed(r.Seal([]byte("a"))) {
		t.Fatalf("a ring that has met sealed data does not seal: %v", err)
	}
}

func TestADigestDependsOnTheKey(t *testing.T) {
	digest := func(fill byte, text string) string { return string(ring(t, key("k", fill)).Digest([]byte(text))) }
	if first := digest(1, "a"); first != digest(1, "a") || first == digest(2, "a") || first == digest(1, "b") {
		t.Error("digests are not those of key and content")
	}
}

func TestAListIsReadAsPeopleSaveIt(t *testing.T) {
	a, b := key("a", 0xfb), key("b", 2)
	text, stored := base64.StdEncoding.EncodeToString, ring(t, a).Seal([]byte("x"))
	for _, list := range []string{
		"a:" + text(a.Secret) + ",b:" + text(b.Secret),
		"\ufeff\" a : " + text(a.Secret) + " , b:" + text(b.Secret) + ",\"\r\n",
		"'a:" + base64.RawURLEncoding.EncodeToString(a.Secret) + "'\r\n'b:" + text(b.Secret) + "'",
		" Standby ,a:" + text(a.Secret) + ",b:" + text(b.Secret),
	} {
		r, err := ParseRing(list)
		if err != nil {
			t.Fatalf("%q: %v", list, err)
		}
		wasSealing := r.IsSealing()
		if _, err := r.Open(stored); err != nil || !slices.Equal(r.IDs(), []string{"a", "b"}) || wasSealing == strings.Contains(list, "Standby") {
			t.Errorf("%q: %v, %v", list, r.IDs(), err)
		}
	}
}

func TestAMalformedListNamesTheCauseAndNoSecret(t *testing.T) {
	const secret = "c2VjcmV0c2VjcmV0c2VjcmV0c2VjcmV0c2VjcmV0c2U="
	for list, want := range map[string]string{
		secret:                          "key 1 has no colon",
		secret + ":abcd":                "key 1: its id must be",
		":" + secret:                    "key 1: its id must be",
		"a:" + secret[:40]:              "key 1 has a secret of 30 bytes",
		"a:" + secret + ";b:" + secret:  "key 1 has a secret that is not base64",
		"a:" + secret + ",a:" + secret:  "key 2 has the id of an earlier one",
		"a:" + secret + ",standby":      "key 2 has no colon",
		"a:" + strings.Repeat("A", 43):  "only zeros",
		secret[:20] + ":" + secret[:20]: "key 1 has a secret of 15 bytes",
		"standby":                       "there is no key",
		",":                             "there is no key",
	} {
		if _, err := ParseRing(list); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), secret[:6]) {
			t.Errorf("%q: %v", list, err)
		}
	}
}

// Whatever the bytes, they open as the one record that was sealed, pass as clear, or fail.
func FuzzOpen(f *testing.F) {
	r, content := ring(f, key("k1", 1)), []byte(`{"card":"4111"}`)
	for _, form := range forms {
		stored := form.seal(r, content, "row")
		f.Add(stored)
		f.Add(stored[:len(stored)-1])
		f.Add(form.seal(r, content, "another row"))
		f.Add(form.seal(ring(f, key("k2", 2)), content, "row"))
	}
	f.Add(content)
	f.Add([]byte(magic + "\x01\xff"))
	f.Fuzz(func(t *testing.T, stored []byte) {
		for name, form := range forms {
			want := stored
			if IsSealed(stored) {
				want = content
			}
			switch got, err := form.open(r, stored, "row"); {
			case err == nil && !bytes.Equal(got, want):
				t.Errorf("a %s opened as %q", name, got)
			case err != nil && !errors.Is(err, ErrChanged) && !errors.Is(err, ErrNoKey) && !errors.Is(err, errNewer):
				t.Errorf("a %s: %v", name, err)
			}
			if got, err := form.open(r, form.seal(r, stored, "row"), "row"); err != nil || !bytes.Equal(got, stored) {
				t.Errorf("a %s came back as %q: %v", name, got, err)
			}
		}
	})
}

func BenchmarkSealAndOpen(b *testing.B) {
	r, record := ring(b, key("k1", 1)), make([]byte, 400)
	for b.Loop() {
		if _, err := r.Open(r.Seal(record, "row", "orders", "s:order:42"), "row", "orders", "s:order:42"); err != nil {
			b.Fatal(err)
		}
	}
}
