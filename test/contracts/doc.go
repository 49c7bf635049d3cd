// Package contracts holds generated protobuf types for tests and examples.
package contracts

//go:generate ./generate
