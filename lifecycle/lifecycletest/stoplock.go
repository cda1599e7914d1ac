package lifecycletest

// stopLock is CRI-O's lock of a sandbox. The creations of its containers share
// it, a stop of the sandbox needs it alone, and later creations queue behind a
// stop that waits. Like the sync.RWMutex that it stands for, it ignores
// contexts. Unlike it, it lets time pass under testing/synctest.
type stopLock struct {
	creations int
	stops     int           // that wait for the lock
	released  chan struct{} // closed and dropped when either count falls
}

// share takes the lock for a creation, which must call unshare if it succeeds.
func (l *stopLock) share(q *request) error {
	if err := l.awaitZero(q, &l.stops); err != nil {
		return err
	}
	l.creations++
	return nil
}

func (l *stopLock) unshare() { l.release(&l.creations) }

// drain waits until no creation has the lock. From then on the runtime's own
// lock keeps them out, for as long as the request holds it.
func (l *stopLock) drain(q *request) error {
	l.stops++
	defer l.release(&l.stops)
	return l.awaitZero(q, &l.creations)
}

func (l *stopLock) release(count *int) {
	*count--
	if l.released != nil {
		close(l.released)
		l.released = nil
	}
}

func (l *stopLock) awaitZero(q *request, count *int) error {
	for *count > 0 {
		if l.released == nil {
			l.released = make(chan struct{})
		}
		if err := q.block(l.released); err != nil {
			return err
		}
	}
	return nil
}
