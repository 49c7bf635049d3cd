package history

import (
	"context"
	"log/slog"
	"slices"
	"sync"
)

const (
	maxLineText  = 2048
	maxLineAttrs = 32
	// lineOverhead and attrOverhead are roughly what JSON adds.
	lineOverhead, attrOverhead = 70, 24
)

// runLog keeps the last lines of a run, which tell how it ended.
type runLog struct {
	limit int

	mu            sync.Mutex
	lines         []Line
	size, dropped int
}

func (l *runLog) add(line Line) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines, l.size = append(l.lines, line), l.size+line.size()
	for l.size > l.limit && len(l.lines) > 1 {
		l.lines, l.size, l.dropped = l.lines[1:], l.size-l.lines[0].size(), l.dropped+1
	}
}

func (l *runLog) read() (lines []Line, dropped int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.lines), l.dropped
}

func (l Line) size() int {
	size := lineOverhead + len(l.Text)
	for _, a := range l.Attrs {
		size += attrOverhead + len(a.Key) + len(a.Value)
	}
	return size
}

// logCopier passes lines on, and copies them into a runLog.
type logCopier struct {
	next  slog.Handler
	kept  *runLog
	group string
	attrs []Attr
}

// Enabled keeps a quiet service's history useful.
func (c logCopier) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelInfo || c.next.Enabled(ctx, level)
}

func (c logCopier) Handle(ctx context.Context, r slog.Record) error {
	line := Line{Time: r.Time.UTC(), Level: r.Level.String(), Text: clip(r.Message, maxLineText), Attrs: slices.Clone(c.attrs)}
	for a := range r.Attrs {
		line.Attrs = appendAttr(line.Attrs, c.group, a)
	}
	c.kept.add(line)
	if !c.next.Enabled(ctx, r.Level) {
		return nil
	}
	return c.next.Handle(ctx, r)
}

// inRecord are the attributes of every Bus's logger, which a record has anyway.
var inRecord = []string{"message_type", "message_id", "correlation_id", "handler"}

func (c logCopier) WithAttrs(attrs []slog.Attr) slog.Handler {
	c.attrs = slices.Clip(c.attrs)
	for _, a := range attrs {
		if c.group != "" || !slices.Contains(inRecord, a.Key) {
			c.attrs = appendAttr(c.attrs, c.group, a)
		}
	}
	c.next = c.next.WithAttrs(attrs)
	return c
}

func (c logCopier) WithGroup(name string) slog.Handler {
	c.next, c.group = c.next.WithGroup(name), c.group+name+"."
	return c
}

func appendAttr(attrs []Attr, group string, a slog.Attr) []Attr {
	value := a.Value.Resolve()
	switch {
	case len(attrs) == maxLineAttrs || a.Key == "" && value.Any() == nil:
		return attrs
	case value.Kind() != slog.KindGroup:
		return append(attrs, Attr{Key: clip(group+a.Key, maxLineText), Value: clip(value.String(), maxLineText)})
	case a.Key != "":
		group += a.Key + "."
	}
	for _, member := range value.Group() {
		attrs = appendAttr(attrs, group, member)
	}
	return attrs
}
