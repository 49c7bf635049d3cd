package collect

import (
	"context"
	"log/slog"
)

type logCopyKey struct{}

// WithLogCopy has the lines about one delivery also go to h.
func WithLogCopy(ctx context.Context, h slog.Handler) context.Context {
	return context.WithValue(ctx, logCopyKey{}, h)
}

// LoggerIn returns l, with the copy that the context asks for.
func LoggerIn(ctx context.Context, l *slog.Logger) *slog.Logger {
	if ctx != nil {
		if h, wanted := ctx.Value(logCopyKey{}).(slog.Handler); wanted {
			return slog.New(slog.NewMultiHandler(l.Handler(), h))
		}
	}
	return l
}
