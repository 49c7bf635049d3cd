package sendonly

import "github.com/sagabus/sagabus/internal/interop/settings"

// WithAFBus names services that run on the .NET library AFBus, so that messages
// for them are written in its format. Their types need a method AFBusType()
// string. By default every service gets an envelope.
func WithAFBus(services ...string) Option {
	return func(c *config) { c.afbus = append(c.afbus, services...) }
}

// WithNameResolver sets the function that is asked first for each %name% in a
// service's name. By default, and where it reports false, the value is the
// setting of that name.
func WithNameResolver(resolver func(name string) (value string, found bool)) Option {
	return func(c *config) { c.Expand = settings.Expander(resolver) }
}
