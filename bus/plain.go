package bus

import "github.com/sagabus/sagabus/internal/message/collect"

// Plain sends a message with no envelope, for a reader that is not Sagabus: a
// string or bytes as they are, and anything else as JSON. On Storage Queues it is
// written in base64, as Functions and WebJobs expect. The send fails for over
// 48 KiB, a delay of over 7 days, a topic, and every option but [After] and [At].
// It has no id, so its reader cannot tell a copy from a second message.
func Plain() Option { return func(o *collect.Options) { o.Format = collect.Plain } }

// Verbatim is [Plain] without the base64, which is what the current Azure SDKs
// read by default. The send fails unless the message is text.
func Verbatim() Option { return func(o *collect.Options) { o.Format = collect.Verbatim } }
