package logs

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/crikit/crikit/internal/doctor/evidence"
)

// description is the state of reading kubectl describe pod, whose events do not
// name their pod.
type description struct {
	pod       evidence.Pod
	lastName  string // Volumes have a "Name:" too, but no "Namespace:" follows it.
	hasEvents bool

	// These are of the container that is being described.
	id      string
	waiting bool
	started time.Time
}

// podEvents is what descriptions and events say of one pod.
type podEvents struct {
	pod         evidence.Pod
	terminating bool
	grace       time.Duration
	// Of its containers, some have ended, and some may run.
	ended, mayRun bool
	// The ages of the latest pull, start and stop request.
	pull, start, kill age
	container         string // which started last
	// The most attempts that one container has had, and the most Started events.
	attempts, starts int
}

// age is how long ago an event was last seen. kubectl rounds it down to a
// precision, which is zero if there was no such event.
type age struct{ ago, precision time.Duration }

// update keeps the younger of a and an event's age, and reports whether that is
// the event's.
func (a *age) update(entry string) bool {
	seen := ageOf(entry)
	younger := seen.precision > 0 && (a.precision == 0 || seen.ago <= a.ago)
	if younger {
		*a = seen
	}
	return younger
}

func (r *Reader) newBlock(pod evidence.Pod) {
	r.block++
	r.description, r.folded = description{pod: pod}, nil
}

func (r *Reader) named(_ string, f *facts) { r.description.lastName = evidence.Detach(f.detail) }

func (r *Reader) described(_ string, f *facts) {
	r.newBlock(evidence.Pod{Namespace: evidence.Detach(f.detail), Name: r.description.lastName})
}

func (r *Reader) eventsBegin(string, *facts) {
	if r.description.hasEvents {
		r.newBlock(evidence.Pod{})
	}
	r.description.hasEvents = true
}

func (r *Reader) assigned(_ string, f *facts) {
	r.description.pod = evidence.Pod{Namespace: evidence.Detach(f.pod.Namespace), Name: evidence.Detach(f.pod.Name)}
}

func (r *Reader) events(entry string, f *facts) *podEvents {
	pod := r.podOf(entry, f)
	p := r.pods.get(cmp.Or(pod.Name, fmt.Sprint("#", r.block)))
	p.pod.Fill(evidence.Pod{Namespace: evidence.Detach(pod.Namespace), Name: evidence.Detach(pod.Name)})
	return p
}

func (r *Reader) terminating(entry string, f *facts) { r.events(entry, f).terminating = true }
func (r *Reader) gracePeriod(entry string, f *facts) { r.events(entry, f).grace = seconds(f.grace) }

func (r *Reader) containerState(entry string, f *facts) {
	p := r.events(entry, f)
	// The status of a pod that is being stopped can stay at Waiting.
	p.ended, p.mayRun = p.ended || f.detail == "Terminated", p.mayRun || f.detail != "Terminated"
	r.description.waiting = f.detail == "Waiting"
}

func (r *Reader) containerID(_ string, f *facts) { r.description.id = evidence.Detach(f.id) }

func (r *Reader) startTime(_ string, f *facts) {
	r.description.started, _ = time.Parse(time.RFC1123Z, f.detail) // zero if it is no date
}

// finishTime reports a waiting container whose last attempt ran while the clock
// stepped back. A runtime that does not know when an attempt ended says 1970.
func (r *Reader) finishTime(_ string, f *facts) {
	finished, err := time.Parse(time.RFC1123Z, f.detail)
	d := r.description
	if err == nil && d.waiting && finished.Unix() > 0 && d.started.Sub(finished) > lag {
		r.set.AddSign(evidence.Sign{
			Kind: evidence.SpannedClockStep, Pod: d.pod, ID: d.id, Attempt: evidence.NoAttempt, Detail: inWords(d.started.Sub(finished)),
		})
	}
}

func (r *Reader) pullEvent(entry string, f *facts) { r.events(entry, f).pull.update(entry) }
func (r *Reader) killEvent(entry string, f *facts) { r.events(entry, f).kill.update(entry) }

func (r *Reader) startEvent(entry string, f *facts) {
	p := r.events(entry, f)
	if latest := p.start.update(entry); latest {
		p.container = evidence.Detach(f.container)
	}
	if m := eventRepeat.FindStringSubmatch(entry); m != nil {
		p.starts = max(p.starts, number(m[2]))
	}
}

func (r *Reader) restartCount(entry string, f *facts) {
	p := r.events(entry, f)
	p.attempts = max(p.attempts, number(f.detail)+1)
}

func (r *Reader) judgeEvents(p *podEvents) {
	// A status can lag its events by one start.
	if p.attempts > 0 && p.starts > p.attempts+1 {
		r.set.AddSign(evidence.Sign{Kind: evidence.RunAgain, Pod: p.pod, Attempt: evidence.NoAttempt})
	}
	r.judgeStop(p)
}

// judgeStop reports a pod that was told to stop as it started, and has not.
func (r *Reader) judgeStop(p *podEvents) {
	signalledEarly := p.start.precision > 0 && p.kill.precision > 0 && (p.start.ago-p.kill.ago).Abs() <= lag
	// Something else, such as a finalizer, holds a pod that has no process left.
	pastGrace := p.grace > 0 && p.kill.ago > p.grace+time.Minute
	stillRuns := p.terminating && p.kill.ago >= minGrace && !pastGrace && (p.mayRun || !p.ended)
	if !signalledEarly || !stillRuns {
		return
	}
	sign := evidence.Sign{Kind: evidence.StillTerminating, Pod: p.pod, Container: p.container, Attempt: evidence.NoAttempt}
	// The kubelet acts on a deletion during a pull only once the container has started.
	afterLongPull := p.pull.ago-p.start.ago > time.Minute
	switch {
	case p.kill.precision == time.Second:
		sign.Detail = "was told to stop as it started"
	case p.kill.precision == time.Minute && afterLongPull:
		sign.Detail = "started after a long pull, was told to stop within a minute"
	default:
		sign.Kind, sign.Detail = evidence.MaybeDraining, "was told to stop"
	}
	sign.Detail += fmt.Sprintf(", and the pod is still Terminating %s later", inWords(p.kill.ago))
	r.set.AddSign(sign)
}

var (
	eventAge    = regexp.MustCompile(`(?:^|\s)((?:\d{1,4}[hms]){1,2})\s`)
	eventRepeat = regexp.MustCompile(`(\S+) \(x(\d+) over (\S+)\)`)
)

// ageOf returns when an event was last seen, which is the first age in its row.
func ageOf(entry string) age {
	m := eventAge.FindStringSubmatch(entry)
	if m == nil {
		return age{}
	}
	// kubectl drops the seconds from ten minutes on, and the minutes from eight hours on.
	switch ago := parseAge(m[1]); {
	case ago < 10*time.Minute:
		return age{ago, time.Second}
	case ago < 8*time.Hour:
		return age{ago, time.Minute}
	default:
		return age{ago, time.Hour}
	}
}

// repeatedFor returns for how long an event has had the very same message.
func repeatedFor(entry string) time.Duration {
	if !strings.Contains(entry, " over ") || isCombined(entry) {
		return 0
	}
	m := eventRepeat.FindStringSubmatch(entry)
	if m == nil {
		return 0
	}
	return parseAge(m[3]) - parseAge(m[1])
}

// isCombined reports whether an event stands for several different messages.
func isCombined(entry string) bool { return strings.Contains(entry, "combined from similar events") }

// ageOfEvent returns how long ago an entry was last seen, or zero if it is no warning event.
func ageOfEvent(entry string) time.Duration {
	if !strings.Contains(entry, "Warning ") {
		return 0
	}
	return ageOf(entry).ago
}

// parseAge reads an age of kubectl's, such as 2d3h. It returns zero for other text.
func parseAge(text string) time.Duration {
	days, rest, hasDays := strings.Cut(text, "d")
	if !hasDays {
		days, rest = "0", text
	}
	hours, _ := time.ParseDuration(days + "h")
	remainder, _ := time.ParseDuration(rest)
	return 24*hours + remainder
}

func inWords(d time.Duration) string {
	if d < 2*time.Minute {
		return inSeconds(d)
	}
	return fmt.Sprintf("%.0f minutes", d.Minutes())
}
