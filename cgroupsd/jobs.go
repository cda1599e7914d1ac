//go:build linux

package cgroupsd

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/crikit/crikit/internal/systemdapi"
)

// jobPollInterval is how soon a lost JobRemoved signal is made up for.
const jobPollInterval = time.Second

// jobs hands the end of each job to the call that waits for it. Changes to a
// unit take turns, so a unit has one waiter at most.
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

// DeliverSignal is called by godbus for each signal, in order.
func (j *jobs) DeliverSignal(iface, member string, signal *dbus.Signal) {
	var (
		id           uint32
		job          dbus.ObjectPath
		unit, result string
	)
	if iface != systemdapi.Manager || member != "JobRemoved" || dbus.Store(signal.Body, &id, &job, &unit, &result) != nil {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	switch w := j.waiters[unit]; {
	case w == nil:
	case w.job == "":
		w.early[job] = result
	case w.job == job:
		w.finish(result)
	}
}

// await waits for the job that begin names. It returns true if the job is
// known to have succeeded, and false if the unit must be looked at again.
func (c *conn) await(ctx context.Context, unit string, begin func() (dbus.ObjectPath, error)) (bool, error) {
	j := &c.jobs
	w := &waiter{early: map[dbus.ObjectPath]string{}, result: make(chan string, 1)}
	j.mu.Lock()
	if j.waiters == nil {
		j.waiters = map[string]*waiter{}
	}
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
		if result == "done" || result == "canceled" || result == "" {
			return result == "done", nil
		}
		return false, fmt.Errorf("systemd's job ended with the result %q", result)
	case <-c.ctx.Done():
		return false, c.lost()
	case <-ctx.Done():
		return false, fmt.Errorf("wait for systemd's job: %w", ctx.Err())
	}
}

// runJob calls a method that queues a job for the unit, and awaits the job.
func (c *conn) runJob(ctx context.Context, method, unit string, args ...any) (bool, error) {
	return c.await(ctx, unit, func() (job dbus.ObjectPath, err error) {
		err = c.call(ctx, method, append([]any{unit, "replace"}, args...)...).Store(&job)
		return job, err
	})
}

// joinJob awaits the unit's present job, whoever queued it.
func (c *conn) joinJob(ctx context.Context, unit string) error {
	_, err := c.await(ctx, unit, func() (dbus.ObjectPath, error) {
		status, err := c.status(ctx, unit)
		if err != nil || status.JobID == 0 {
			return "", err
		}
		return status.Job, nil
	})
	return err
}

// pollJobs wakes the waiters whose job has ended without a signal. One call
// serves them all: systemd runs jobs only when it has no call to answer, so a
// poll by each waiter could starve the very jobs they wait for.
func (c *conn) pollJobs() {
	for sleep(c.ctx, jobPollInterval) == nil {
		waiting := map[dbus.ObjectPath]*waiter{}
		c.jobs.mu.Lock()
		for _, w := range c.jobs.waiters {
			if w.job != "" {
				waiting[w.job] = w
			}
		}
		c.jobs.mu.Unlock()
		var listed []systemdapi.Job
		if len(waiting) == 0 || c.call(c.ctx, "ListJobs").Store(&listed) != nil {
			continue
		}
		for _, l := range listed {
			delete(waiting, l.Path)
		}
		for _, w := range waiting {
			w.finish("")
		}
	}
}
