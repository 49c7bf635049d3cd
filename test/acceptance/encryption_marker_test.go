package acceptance

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/ops/history"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/sendonly"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/workqueue"
)

type (
	secretNote  struct{ Text string }
	secretReply struct{ Text string }
	secretFiles struct {
		In  io.Reader `blob:"letters/in.txt"`
		Out io.Writer `blob:"letters/out.txt"`
	}
)

// secrets are what a feature must carry and no storage may show.
type secrets struct {
	small, large string
	// foreign is written in the clear by another program, and never by the bus.
	foreign string
}

// secretFeatures each send the secrets through one feature, and check that they arrive.
// A new feature that stores users' data needs a row here.
var secretFeatures = []func(*rig.Rig, secrets){
	secretsInMessages, secretsInFailures, secretsFromOutside, secretsInSagas, secretsInJobs, secretsInFiles,
	secretsBehindLimits, secretsInJoins, secretsOnSchedules, secretsOverHTTP, secretsInRepairs, secretsInControls,
}

var _ = scenarios(rig.Scenario{Name: "encryption: a marker sent through every feature is nowhere in storage", Run: func(r *rig.Rig) {
	began := time.Now()
	r.Options = []backend.Option{backend.WithKeys(rig.Key("k1"))}
	tapped := r.Tap()
	s := secrets{small: rand.Text(), foreign: rand.Text()}
	s.large = s.small + strings.Repeat(" ", 200<<10) + s.small
	for _, feature := range secretFeatures {
		feature(r, s)
	}

	// A header and a saga's key stay readable, which proves that the search reaches queues and rows.
	header, key := rand.Text(), rand.Text()
	r.Send(secretNote{s.small}, "unread", bus.WithHeader("Control", header))
	last := sagaOn(r.Container("last"), sagaQuiet)
	sagaInvoke(r, last, sagaStart{key, s.small})
	r.Stop(last)

	secret, foreign, inHeader, inKey := rig.NewMarker(s.small), rig.NewMarker(s.foreign), rig.NewMarker(header), rig.NewMarker(key)
	var hasHeader, hasKey bool
	search := func(stored rig.Stored) {
		if secret.IsIn(stored.Content) {
			r.Fatalf("the marker is readable in %s", stored.Where)
		}
		hasHeader, hasKey = hasHeader || inHeader.IsIn(stored.Content), hasKey || inKey.IsIn(stored.Content)
	}
	for _, stored := range tapped.All() {
		if search(stored); foreign.IsIn(stored.Content) {
			r.Errorf("the bus copied another program's message in the clear to %s", stored.Where)
		}
	}
	rig.Equal(r, "the tap saw the controls", hasHeader && (hasKey || r.Storage().IsJoint()), true)
	hasHeader, hasKey = r.Kind == "servicebus", false // its stand-in keeps no files
	r.Eventually("the controls to reach the files", func() bool { return r.Files(began, search) == 0 || hasHeader && hasKey })
}})

// running starts a container, and returns what stops it.
func running(r *rig.Rig, c *handlers.HandlersContainer) (stop func()) {
	r.Start(c)
	return func() { r.Stop(c) }
}

func textsAre(r *rig.Rig, got *rig.List[rig.Got[secretNote]], want ...string) {
	r.Helper()
	counts := map[string]int{}
	for i, g := range got.Await(r, len(want))[:len(want)] {
		counts[g.Msg.Text]++
		counts[want[i]]--
	}
	for text, count := range counts {
		if count != 0 {
			r.Errorf("the text %.40q came %+d times too often", text, count)
		}
	}
}

// secretsInMessages covers sends, topics, delays, sessions, deferrals, forwarding, requests and the history.
func secretsInMessages(r *rig.Rig, s secrets) {
	sink := r.Container("sink", handlers.WithDuplicateDetection(time.Hour))
	got := rig.Collect[secretNote](sink)
	sink.Subscribe("news")
	desk := r.Container("desk", handlers.WithHistory())
	handlers.RegisterFunc(desk, func(_ context.Context, b *bus.Bus, m secretNote) error {
		b.Logger().Info(s.small, "text", s.small)
		switch meta := b.Message(); {
		case meta.ReplyTo != "":
			return b.Reply(secretReply(m))
		case meta.Session != "":
			return b.Send(m, "sink") // kept in the session's row
		case meta.Resumed:
			return b.Forward("sink")
		}
		token, err := b.Defer()
		return errors.Join(err, b.Send(secretReply{string(token)}, "sink"))
	})
	handlers.RegisterFunc(sink, func(_ context.Context, b *bus.Bus, m secretReply) error {
		return b.Resume(bus.Token(m.Text))
	})
	defer running(r, sink)()
	r.Start(desk)
	var want []string
	for _, text := range []string{s.small, s.large} {
		m := secretNote{text}
		r.Publish(m, "news")
		_, err := r.Client().Schedule(r.Context(), m, "sink", time.Now().Add(time.Millisecond))
		r.Must(err)
		r.Send(m, "desk", bus.InSession("a"))
		r.Send(m, "desk")
		want = append(want, text, text, text, text)
	}
	client := r.Client()
	reply, err := sendonly.Request[secretReply](r.Context(), client, secretNote{s.small}, "desk", bus.WithID("asked"))
	r.Must(errors.Join(err, client.Close()))
	rig.Equal(r, "the reply", reply.Text, s.small)
	textsAre(r, got, want...)
	r.Stop(desk)
	runs, err := history.Conversation(r.Context(), r.Storage(), "asked", 0)
	r.Must(err)
	r.Contains(string(runs[0].Message.Body.JSON), s.small)
	rig.Equal(r, "the logged line", runs[0].Logs[0].Text, s.small)
}

// secretsInFailures covers error texts in retries, in the poison queue and in receipts.
func secretsInFailures(r *rig.Rig, s secrets) {
	c := r.Container("failing", handlers.WithHistory(), handlers.WithMaxAttempts(2))
	handlers.RegisterFunc(c, func(context.Context, *bus.Bus, secretNote) error { return bus.Permanent(errors.New(s.small)) }, handlers.Named("first"))
	handlers.RegisterFunc(c, func(context.Context, *bus.Bus, secretNote) error { return errors.New(s.small) }, handlers.Named("second"))
	defer running(r, c)()
	client := r.Client()
	_, err := sendonly.Request[secretReply](r.Context(), client, secretNote{s.large}, "failing")
	r.Must(client.Close())
	r.Contains(fmt.Sprint(err), s.small)
	rig.Equal(r, "the failure", r.Poison("failing", 1)[0].Failure.Error, s.small)
}

// secretsFromOutside covers clear envelopes, plain messages and unreadable bytes, once they fail.
func secretsFromOutside(r *rig.Rig, s secrets) {
	strict, plain := r.Container("strict", handlers.WithMaxAttempts(2)), r.Container("plain", handlers.WithMaxAttempts(2))
	handlers.AcceptPlain[secretNote](plain)
	for _, c := range []*handlers.HandlersContainer{strict, plain} {
		handlers.RegisterFunc(c, func(_ context.Context, _ *bus.Bus, m secretNote) error { return errors.New(m.Text) })
		defer running(r, c)()
	}
	body, other := fmt.Sprintf(`{"Text":%q}`, s.foreign), r.With(r.Open()) // whose sends are not tapped
	other.Enqueue("strict", []byte(`{"specversion":"1.0","id":"1","source":"sql","type":"acceptance.secretNote","data":`+body+`}`))
	other.Enqueue("plain", []byte(body))
	rig.Equal(r, "the envelope's body", string(r.Poison("strict", 1)[0].Data), body)
	rig.Equal(r, "the plain body", string(r.Poison("plain", 1)[0].Data), body)
	other.Enqueue("strict", []byte(body))
	r.Retry(r.Poison("strict", 1)[0])
	unreadable := r.Poison("strict", 1)[0]
	rig.Equal(r, "the unreadable bytes after a retry", string(unreadable.Data), body)
	r.Contains(unreadable.Failure.Error, "not a CloudEvents")

	// A build that can read them gets them from the retry.
	r.Stop(strict)
	mended := r.Container("strict")
	handlers.AcceptPlain[secretNote](mended)
	got := rig.Collect[secretNote](mended)
	r.Retry(unreadable)
	defer running(r, mended)()
	textsAre(r, got, s.foreign)
}

// secretsInSagas covers data, marks, timeouts, undos, a failed undo and the reason for an abort.
func secretsInSagas(r *rig.Rig, s secrets) {
	c := sagaOn(r.Container("orders", handlers.WithHistory()), sagaAct(func(_ context.Context, i *sagaInstance, note string) error {
		if len(i.Data.Log) > 1 {
			i.Abort(s.small)
			return nil
		}
		return errors.Join(i.Compensate(secretNote{note}, "undoing"), i.SetTimeout(sagaTick{note}, time.Millisecond))
	}))
	undoing := r.Container("undoing")
	handlers.RegisterFunc(undoing, func(_ context.Context, _ *bus.Bus, m secretNote) error {
		if m.Text == s.small {
			return bus.Permanent(errors.New(s.small))
		}
		return nil
	})
	defer running(r, c)()
	defer running(r, undoing)()
	r.Send(sagaStart{"small", s.small}, "orders")
	r.Send(sagaStart{"large", s.large}, "orders")
	ended := sagaAwait(r, "large", "aborted", func(i saga.Snapshot[sagaData]) bool { return i.Status == saga.Aborted })
	rig.Equal(r, "the data and the reason", ended.Data.Log[1] == s.large && ended.Reason == s.small, true)
	sagaAwait(r, "small", "a failed undo", func(i saga.Snapshot[sagaData]) bool { return i.UndoError == s.small })
}

// secretsInJobs covers inputs, results and errors, and a pull queue with its dead letters.
func secretsInJobs(r *rig.Rig, s secrets) {
	options := []workqueue.Option{workqueue.WithBackend(r.Backend()), workqueue.WithMaxRetries(0), workqueue.WithMaxPollInterval(100 * time.Millisecond)}
	jobs := workqueue.New("echo", func(_ context.Context, text string) (string, error) {
		if strings.HasPrefix(text, "fail") {
			return "", errors.New(text)
		}
		return text, nil
	}, options...)
	ctx, stop := context.WithCancel(r.Context())
	var worker sync.WaitGroup
	defer worker.Wait()
	defer stop()
	worker.Go(func() { _ = jobs.Run(ctx) }) // Wait fails without it
	for _, text := range []string{s.small, s.large, "fail " + s.small} {
		id, err := jobs.Add(ctx, text)
		r.Must(err)
		if result, err := jobs.Wait(ctx, id); result != text && !strings.Contains(fmt.Sprint(err), text) {
			r.Errorf("the job gave %.40q: %v", result, err)
		}
	}
	pulled := workqueue.NewPullQueue[string]("pulled", options...)
	r.Must(pulled.Publish(ctx, s.small))
	for m, err := range pulled.Messages(ctx) {
		r.Must(err)
		r.Must(m.Nack(errors.New(m.Body)))
		break
	}
	r.Must(pulled.Close())
	rig.Equal(r, "the dead letter's reason", r.Poison("pulled", 1)[0].Failure.Error, s.small)
}

func secretsInFiles(r *rig.Rig, s secrets) {
	c := r.Container("copier")
	handlers.RegisterWithBlobs(c, func(_ context.Context, _ *bus.Bus, _ secretNote, files secretFiles) error {
		_, err := io.Copy(files.Out, files.In)
		return err
	})
	r.Must(r.Backend().PutBlob(r.Context(), "letters/in.txt", strings.NewReader(s.large)))
	r.Must(c.Invoke(r.Context(), secretNote{}))
	r.Stop(c)
	content, err := readSecretFile(r, r.Backend(), "letters/out.txt")
	rig.Equal(r, "the copy is whole", err == nil && content == s.large, true)
}

func readSecretFile(r *rig.Rig, b *backend.Backend, path string) (string, error) {
	blob, err := b.OpenBlob(r.Context(), path)
	if err != nil {
		return "", err
	}
	defer blob.Close()
	content, err := io.ReadAll(blob)
	return string(content), err
}
