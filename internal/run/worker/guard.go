package worker

import (
	"context"
	"fmt"
	"runtime/debug"
)

// Guard runs the user's code under the time limit. An error, a panic or a call of
// runtime.Goexit becomes a *Failure, unless it is a snooze or the bus itself cut the code off.
//
// Guard does not wait for code that has overrun its limit by a lease. So after an
// error, the caller must not touch what the code writes.
func (a *Attempt) Guard(ctx context.Context, code func(context.Context) error) error {
	limit, err := a.Route.timeLimit(ctx)
	if err != nil {
		return err
	}
	if a.stuck.has(a) {
		return &Failure{Err: errStillStuck}
	}
	if err := a.NoteUserCode(ctx); err != nil {
		return err
	}
	if !a.isInTransaction {
		defer a.trial.leaveUserCode(ctx)
	}
	limited := ctx
	if limit > 0 {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, limit)
		defer cancel()
	}
	call := a.running.begin()
	result := spawn(func() error {
		defer a.running.end(call)
		return code(limited)
	})
	err = a.await(result, limit, a.allowedOverrun(ctx))
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case snoozeIn(err) != nil:
		return snoozeIn(err)
	case limited.Err() != nil:
		err = fmt.Errorf("the time limit of %s passed: %w", limit, err)
	}
	return &Failure{Err: err}
}

// Compute runs the user's function outside any attempt. A panic is an error, and a
// function that hangs does not hold up a stop.
func Compute[T any](ctx context.Context, f func() T) (none T, _ error) {
	var result T
	select {
	case err := <-spawn(func() error { result = f(); return nil }):
		return result, err
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}

// spawn runs the user's code on a goroutine of its own. The caller's may hold
// locks and other messages' work, so it must survive runtime.Goexit and code that
// never returns.
func spawn(code func() error) <-chan error {
	result := make(chan error, 1)
	go func() {
		var err error
		hasReturned := false
		defer func() {
			if !hasReturned {
				err = fmt.Errorf("runtime.Goexit was called, as t.Fatal does: return an error instead\n%s", debug.Stack())
			}
			result <- err
		}()
		err = Try(code)
		hasReturned = true
	}()
	return result
}

// Try calls the user's code, and turns a panic into an error.
func Try(code func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	if err = code(); err != nil {
		_ = err.Error() // a nil pointer in an error panics here, and not later
	}
	return err
}
