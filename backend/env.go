package backend

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/sagabus/sagabus/internal/interop/settings"
	"github.com/sagabus/sagabus/internal/message/seam"
)

const defaultURL = "sqlite:" + settings.DefaultFile

// FromEnv opens the back end that the first of SAGABUS_URL, AzureWebJobsStorage
// and AZURE_STORAGE_CONNECTION_STRING names. AzureWebJobsStorage may be a group
// of identity settings, such as AzureWebJobsStorage__accountName.
// SAGABUS_STORE_URL, SAGABUS_BLOB_URL and SAGABUS_PREFIX act as [WithStore],
// [WithBlobs] and [WithPrefix], and the options win over them.
//
// What the environment does not set comes from local.settings.json or
// appsettings.json in the working directory. With nothing set, the back end is
// the file .sagabus/bus.db, except under Azure Functions or WebJobs, where that
// is an error. A setting that is empty counts as not set; one that is wrong is
// an error. One log line says what was chosen.
func FromEnv(ctx context.Context, opts ...Option) (*Backend, error) {
	s, err := settings.Load(".")
	if err != nil {
		return nil, err
	}
	connection, err := s.Backend()
	if err != nil {
		return nil, err
	}
	c := configure(append([]Option{
		WithStore(s.Get("SAGABUS_STORE_URL").Value), WithBlobs(s.Get("SAGABUS_BLOB_URL").Value), WithPrefix(s.Get("SAGABUS_PREFIX").Value),
		WithAzureCredential(connection.Credential),
	}, opts...))
	url, origin, level, message := connection.Value, connection.Origin, slog.LevelInfo, "Sagabus opened its back end"
	if url == "" {
		if settings.IsHosted() {
			return nil, errors.New("no storage is configured, and an embedded file would not outlive this host: set AzureWebJobsStorage")
		}
		url, origin, level, message = defaultURL, "the default", slog.LevelWarn, "no back end is configured, so Sagabus uses an embedded file; set SAGABUS_URL to choose"
	}
	if err := c.open(ctx, url); err != nil {
		return nil, fmt.Errorf("the back end from %s: %w", origin, err)
	}
	chosen := []slog.Attr{slog.String("from", origin)}
	for _, role := range [][2]string{{"backend", url}, {"store", c.storeURL}, {"blobs", c.blobURL}} {
		if at, err := parse(role[1]); err == nil {
			chosen = append(chosen, slog.String(role[0], at.String()))
		}
	}
	if c.Keys != nil {
		chosen = append(chosen, slog.Any("keys", c.Keys.IDs()), slog.Bool("encrypting", c.Keys.IsSealing()))
	}
	c.Logger.LogAttrs(ctx, level, message, chosen...)
	return seam.Wrap[Backend](c.Backend), nil
}
