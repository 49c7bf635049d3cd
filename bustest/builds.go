package bustest

import (
	"slices"
	"strconv"
	"time"

	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/run/service"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/internal/store/catalog"
)

// Start adds services, and stores their subscriptions. Pass containers that are
// not started; their own back end is not used. Each simulated process of a service
// runs its constructors anew. A wiring mistake fails the scenario.
//
// Containers with one name are builds of one service, as in a rolling deploy. They
// share its messages: in [Run] they take turns, and in [Explore] the seed chooses.
func (w *World) Start(containers ...*handlers.HandlersContainer) {
	for _, c := range containers {
		h := &host{container: seam.Open(c)}
		if w.running(h.container) != nil {
			w.Fatalf("a container of %s is started twice: start it once, and it gets as many processes as it needs; for another build, make another container", h.container.Name)
		}
		if _, err := w.spawn(h); err != nil {
			w.Fatalf("%v", err)
		}
		queue := h.worker().Queue
		w.mu.Lock()
		w.builds[queue]++
		w.hosts[queue], w.exists[queue], h.build = append(w.hosts[queue], h), true, w.builds[queue]
		w.mu.Unlock()
		if h.build > 1 {
			w.note(nil, "starts %s", h.name())
		}
		w.startSchedules(h)
	}
}

// Stop ends a build cleanly. It takes no further message, and finishes those that it
// has begun. If it was the service's last, messages wait in the queue for the next
// Start. A container that is not running fails the scenario.
func (w *World) Stop(containers ...*handlers.HandlersContainer) {
	for _, c := range containers {
		h := w.running(seam.Open(c))
		if h == nil {
			w.Fatalf("this container of %s is not running: pass Stop one that Start was given", seam.Open(c).Name)
			return
		}
		queue := h.worker().Queue
		w.mu.Lock()
		if w.hosts[queue] = slices.DeleteFunc(w.hosts[queue], func(other *host) bool { return other == h }); len(w.hosts[queue]) == 0 {
			delete(w.hosts, queue)
		}
		w.mu.Unlock()
		w.stopSchedules(h)
		w.must(catalog.Withdraw(w.ctx, seam.Open(w.backend), h.worker().Service, strconv.Itoa(h.build)))
		w.note(nil, "stops %s", h.name())
	}
}

func (w *World) running(c *service.Container) *host {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, builds := range w.hosts {
		if i := slices.IndexFunc(builds, func(h *host) bool { return h.container == c }); i >= 0 {
			return builds[i]
		}
	}
	return nil
}

func (h *host) worker() *worker.Worker { return h.processes[0].ready.Worker }

// name tells a service's later builds from its first.
func (h *host) name() string {
	if h.build > 1 {
		return h.worker().Service + "@" + strconv.Itoa(h.build)
	}
	return h.worker().Service
}

// hasRoom and hostFor are for a caller that holds the mutex.
func (w *World) hasRoom(queue string, now time.Time) bool {
	return slices.ContainsFunc(w.hosts[queue], func(h *host) bool { return h.hasRoom(now) })
}

// hostFor chooses the build that gets a message. One of them must have room.
func (w *World) hostFor(m *message) *host {
	builds, now := w.hosts[m.queue], time.Now()
	if len(builds) == 1 {
		return builds[0]
	}
	// Each build leaves to the others what only they handle, and so must know of them.
	for _, h := range builds {
		w.announceIfDue(h)
	}
	free := slices.DeleteFunc(slices.Clone(builds), func(h *host) bool { return !h.hasRoom(now) })
	if w.chaos != nil {
		return free[w.chaos.random.IntN(len(free))]
	}
	// A message that comes back goes to the next build, whatever came between.
	if m.count == 0 {
		w.turns[m.queue]++
		m.turn = w.turns[m.queue] - 1
	}
	return free[(m.turn+m.count)%len(free)]
}

// announce stands for the renewals with which a live process tells the others of itself.
func (w *World) announce(h *host) {
	_ = catalog.Renew(w.ctx, seam.Open(w.backend), h.worker().Service, strconv.Itoa(h.build), h.processes[0].ready.Reader()) // the scenario's calls meet no faults
}

// announceIfDue is for a caller that holds the mutex.
func (w *World) announceIfDue(h *host) {
	if time.Since(h.announcedAt) >= catalog.RenewEvery {
		h.announcedAt = time.Now()
		w.announce(h)
	}
}
