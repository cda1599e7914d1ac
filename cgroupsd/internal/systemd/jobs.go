package systemd

import (
	"context"
	"fmt"
	"sync"
	"time"

	sd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"github.com/crikit/crikit/cgroupsd/internal/wire"
)

const (
	jobRemoved = "JobRemoved"
	// jobPollInterval is how soon a lost signal is made up for.
	jobPollInterval = time.Second
	// maxEarly bounds the results that a waiter keeps. Polling covers the rest.
	maxEarly = 16
)

// jobs hands the end of each job to the call that waits for it.
type jobs struct {
	mu      sync.Mutex
	waiters map[string]*waiter // by unit
}

type waiter struct {
	job dbus.ObjectPath // empty until systemd has named it
	// early holds the results that came before the job was named.
	early map[dbus.ObjectPath]string
	// result gets the job's result, or "" if it ended unseen.
	result chan string
}

func (w *waiter) finish(result string) {
	select {
	case w.result <- result:
	default:
	}
}

func (j *jobs) deliver(signal *dbus.Message) {
	var (
		id           uint32
		job          dbus.ObjectPath
		unit, result string
	)
	if wire.Header[string](signal, dbus.FieldMember) != jobRemoved || wire.Store(signal, &id, &job, &unit, &result) != nil {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	switch w := j.waiters[unit]; {
	case w == nil:
	case w.job == job:
		w.finish(result)
	case w.job == "" && len(w.early) < maxEarly:
		w.early[job] = result
	}
}

// Queue queues a job and does not wait for it.
func (c *Conn) Queue(ctx context.Context, job Job) error {
	return c.call(ctx, job.call, new(dbus.ObjectPath))
}

// Run queues a job and waits for it. It returns true if the job is known to
// have succeeded, and false if the unit's state must be read again. At most one
// Run or [Conn.Join] may wait on a unit at a time.
func (c *Conn) Run(ctx context.Context, job Job) (done bool, err error) {
	return c.await(ctx, job.unit, func() (path dbus.ObjectPath, err error) {
		err = c.call(ctx, job.call, &path)
		return path, err
	})
}

// Join waits for the unit's present job, whoever queued it.
func (c *Conn) Join(ctx context.Context, unit string) error {
	_, err := c.await(ctx, unit, func() (dbus.ObjectPath, error) {
		status, err := c.Status(ctx, unit)
		if err != nil || status.JobId == 0 {
			return "", err
		}
		return status.JobPath, nil
	})
	return err
}

// await waits for the job that begin names.
func (c *Conn) await(ctx context.Context, unit string, begin func() (dbus.ObjectPath, error)) (bool, error) {
	j := &c.jobs
	w := &waiter{early: map[dbus.ObjectPath]string{}, result: make(chan string, 1)}
	j.mu.Lock()
	j.waiters[unit] = w
	j.mu.Unlock()
	defer func() {
		j.mu.Lock()
		delete(j.waiters, unit)
		j.mu.Unlock()
	}()

	job, err := begin()
	if err != nil || job == "" {
		return false, err
	}
	j.mu.Lock()
	w.job = job
	if result, ok := w.early[job]; ok {
		w.finish(result)
	}
	j.mu.Unlock()

	select {
	case result := <-w.result:
		switch result {
		case "done":
			return true, nil
		case "canceled", "dependency", "": // another job replaced it, or its parent's
			return false, nil
		}
		return false, fmt.Errorf("systemd's job ended with the result %.80q", result)
	case <-c.ctx.Done():
		return false, c.lost()
	case <-ctx.Done():
		return false, fmt.Errorf("wait for systemd's job: %w", ctx.Err())
	}
}

// pollJobs wakes the waiters whose job has ended without a signal. One call
// serves them all: systemd runs jobs only when it has no call to answer, so a
// poll by each waiter could starve the very jobs they wait for. Its ticks also
// serve to close an idle connection.
func (c *Conn) pollJobs() {
	for {
		select {
		case <-time.After(jobPollInterval):
		case <-c.ctx.Done():
			return
		}
		c.closeIfIdle()
		waiting := map[dbus.ObjectPath]*waiter{}
		c.jobs.mu.Lock()
		for _, w := range c.jobs.waiters {
			if w.job != "" {
				waiting[w.job] = w
			}
		}
		c.jobs.mu.Unlock()
		var listed []sd.JobStatus
		if len(waiting) == 0 || c.call(c.ctx, managerMethod("ListJobs"), &listed) != nil {
			continue
		}
		for _, l := range listed {
			delete(waiting, l.JobPath)
		}
		for _, w := range waiting {
			w.finish("")
		}
	}
}
