//go:build sagabus_nosqlite

package backend

func describeSQLite(url string) string { return url }
