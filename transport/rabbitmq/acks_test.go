package rabbitmq

import (
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// tagBook settles tags as a broker does.
type tagBook struct {
	amqp.Acknowledger
	t      *testing.T
	fates  []string
	frames int
}

func (b *tagBook) settle(tag uint64, fate string) {
	if b.frames++; b.fates[tag] != "" {
		b.t.Errorf("tag %d was settled twice, which closes the channel", tag)
	}
	b.fates[tag] = fate
}

func (b *tagBook) Ack(tag uint64, multiple bool) error {
	b.settle(tag, "acked")
	for earlier := uint64(1); multiple && earlier < tag; earlier++ {
		if b.fates[earlier] == "" {
			b.fates[earlier] = "acked"
		}
	}
	return nil
}

func (b *tagBook) Reject(tag uint64, _ bool) error {
	b.settle(tag, "rejected")
	return nil
}

func TestMergedAcksRemoveOnlyWhatWasAcked(t *testing.T) {
	const deliveries = 60
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		book := &tagBook{t: t, fates: make([]string, deliveries+1)}
		s, want := newSettler(book, random.IntN(40)), make([]string, deliveries+1)
		s.maxDelays = random.IntN(3)
		var settling sync.WaitGroup
		for _, i := range random.Perm(deliveries) {
			switch tag := uint64(i + 1); random.IntN(30) {
			case 0: // still being handled
			case 1, 2:
				want[tag] = "rejected"
				settling.Go(func() { s.reject(tag) })
			default:
				want[tag] = "acked"
				settling.Go(func() { _ = s.ack(tag) })
			}
		}
		settling.Wait()
		if err := s.stopMerging(); err != nil {
			t.Fatal(err)
		}
		for tag, fate := range book.fates {
			if fate != want[tag] {
				t.Fatalf("seed %d: tag %d is %q, want %q", seed, tag, fate, want[tag])
			}
		}
	}
}

// ackStep acks its tags, and expects so many frames within so many ackDelays.
type ackStep struct {
	tags           []uint64
	delays, frames int
}

func expectFrames(t *testing.T, prefetch int, steps ...ackStep) *settler {
	book := &tagBook{t: t, fates: make([]string, 10)}
	s := newSettler(book, prefetch)
	for _, step := range steps {
		for _, tag := range step.tags {
			_ = s.ack(tag)
		}
		time.Sleep(time.Duration(step.delays) * ackDelay)
		synctest.Wait()
		s.mu.Lock()
		if book.frames != step.frames {
			t.Errorf("%+v took %d frames", step, book.frames)
		}
		book.frames = 0
		s.mu.Unlock()
	}
	return s
}

func TestAcksLeaveTogetherAndSoon(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := expectFrames(t, 100, ackStep{[]uint64{3, 1, 2, 5, 6}, 1, 3}, ackStep{[]uint64{8, 4, 7}, 1, 1})
		if len(s.open) > 0 {
			t.Errorf("tags %v are still remembered", s.open)
		}
	})
}

func TestADeepPrefetchLetsAcksWaitForAGapToClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		expectFrames(t, 4096,
			ackStep{[]uint64{2, 3}, 15, 0}, ackStep{[]uint64{1}, 1, 1}, ackStep{[]uint64{5, 6}, 15, 0}, ackStep{nil, 1, 2})
	})
}
