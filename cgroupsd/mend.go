//go:build linux

package cgroupsd

// unsettledError is a failure that systemd, at work on the same files, may have
// caused.
type unsettledError struct{ error }

func (e *unsettledError) Unwrap() error { return e.error }

// mendFiles enables the controllers, writes the limits that do not hold yet,
// and reads them back.
func (c *convergence) mendFiles() error {
	wrote, err := c.tree.enable(c.name, c.limits, c.outcome != Unchanged)
	if wrote {
		c.changed(Updated)
	}
	if err != nil {
		return unsettledIfGone(err)
	}
	// The kernel checks memory against swap, and quota against period, so a
	// write that it refuses gets a second turn after the others.
	var refused []*limit
	for i := range c.limits {
		if l := &c.limits[i]; !l.seen && c.mend(l) != nil {
			refused = append(refused, l)
		}
	}
	for _, l := range refused {
		if err := c.mend(l); err != nil {
			return unsettledIfGone(err)
		}
	}
	return nil
}

func (c *convergence) mend(l *limit) error {
	if ok, err := c.tree.holds(c.path, l); ok || err != nil {
		return l.explain(err)
	}
	file := c.tree.file(c.path, l.file)
	if err := writeLines(file, l.value); err != nil {
		return l.explain(err)
	}
	c.changed(Updated)
	c.report(EventFileWritten, file)
	text, err := readFile(file)
	if err == nil && !l.holds(text) {
		return &unsettledError{invalidf("%s: %s reads %q after %q was written", l.field, l.file, text, l.value)}
	}
	return l.explain(err)
}

func unsettledIfGone(err error) error {
	if gone(err) {
		return &unsettledError{err}
	}
	return err
}
