package logs

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/crikit/crikit/internal/doctor/evidence"
)

const (
	// lag is how far apart two reports of one moment can be. The kubelet learns
	// of a start or an exit at its next relist.
	lag = 2 * time.Second
	// minGrace is the shortest grace period that is worth a finding.
	minGrace = 10 * time.Second
)

// deletion is when a pod was deleted, if it was.
type deletion struct {
	at time.Time
	// The pod's last Started event, which has the container's name but not its ID.
	started   time.Time
	container string
}

// run is what the logs say of one container. What they do not say is zero.
type run struct {
	pod                                  evidence.Pod
	container, id                        string
	deleted, started, signalled, stopped time.Time
	grace                                time.Duration
}

// The pods of a SyncLoop line: in text, in JSON, and before 1.21.
var podLists = []pattern{
	match("/", `[\[" ]`+namespacedName),
	after(`"name":"`, `(?P<pod>[\w.-]+)","namespace":"(?P<namespace>[\w-]+)"`),
	match("(", `(?P<pod>[a-z0-9.-]+)_(?P<namespace>[a-z0-9-]+)\(`),
}

func (r *Reader) eachPod(entry string, f func(*deletion)) {
	_, list, _ := strings.Cut(entry, "SyncLoop ")
	r.set.Logged = true
	for _, p := range podLists {
		if !strings.Contains(list, p.words) {
			continue
		}
		for _, m := range p.re.FindAllStringSubmatch(list, maxRecent) {
			f(r.deletionOf(evidence.Pod{Namespace: m[p.re.SubexpIndex("namespace")], Name: m[p.re.SubexpIndex("pod")]}))
		}
	}
}

func (r *Reader) deleted(entry string, _ *facts) {
	at := timeOf(entry)
	r.eachPod(entry, func(d *deletion) { keepFirst(&d.at, at) })
}

// replaced ends a deletion, since the next pod of that name is another.
func (r *Reader) replaced(entry string, _ *facts) {
	r.eachPod(entry, func(d *deletion) { *d = deletion{} })
}

// creations is the containers that were created, one after another, as one attempt.
type creations struct {
	attempt int
	ids     []string
}

// created reports an attempt that is created for the third time. The kubelet
// counts up unless it has removed the container and takes an older one for the latest.
func (r *Reader) created(_ string, f *facts) {
	const often = 3
	c := r.creations.get(evidence.Key(f.sandbox) + "/" + f.container)
	if attempt := number(f.detail); attempt != c.attempt {
		*c = creations{attempt: attempt}
	}
	if len(c.ids) == often || slices.Contains(c.ids, f.id) {
		return
	}
	c.ids = append(c.ids, evidence.Detach(f.id))
	if len(c.ids) == often {
		r.set.AddSign(evidence.Sign{Kind: evidence.RunAgain, Container: f.container, ID: f.id, Sandbox: f.sandbox, Attempt: c.attempt})
	}
}

func (r *Reader) started(entry string, f *facts) { keepFirst(&r.run(f).started, timeOf(entry)) }
func (r *Reader) stopped(entry string, f *facts) { keepFirst(&r.run(f).stopped, timeOf(entry)) }

func (r *Reader) startRecorded(entry string, f *facts) {
	d := r.deletionOf(f.pod)
	d.started, d.container = timeOf(entry), evidence.Detach(f.container)
}

func (r *Reader) deletionOf(pod evidence.Pod) *deletion {
	return r.deletions.get(pod.Namespace + "/" + pod.Name)
}

func (r *Reader) signalled(entry string, f *facts) {
	c := r.run(f)
	if d := r.deletionOf(f.pod); c.started.IsZero() && d.container == f.container {
		c.started = d.started
	}
	keepFirst(&c.signalled, timeOf(entry))
	c.grace = cmp.Or(c.grace, seconds(f.grace))
}

// run returns the run of the container that an entry is about.
func (r *Reader) run(f *facts) *run {
	if f.id == "" {
		return new(run)
	}
	c := r.runs.get(evidence.Key(f.id))
	c.id, c.container = cmp.Or(c.id, evidence.Detach(f.id)), cmp.Or(c.container, evidence.Detach(f.container))
	if f.pod.Name != "" {
		c.pod = evidence.Pod{Namespace: evidence.Detach(f.pod.Namespace), Name: evidence.Detach(f.pod.Name)}
		keepFirst(&c.deleted, r.deletionOf(f.pod).at)
	}
	return c
}

// judgeRun reports a container that was told to stop as it started, or started
// for a deleted pod, and did not stop. One that ran for long and then waits out
// its grace period only ignores the signal, which is its own fault.
func (r *Reader) judgeRun(c *run) {
	if c.started.IsZero() {
		return
	}
	since := func(from, to time.Time) (time.Duration, bool) { return to.Sub(from), !from.IsZero() && !to.IsZero() }
	late, wasDeleted := since(c.deleted, c.started)
	early, wasSignalled := since(c.started, c.signalled)
	waited, wasStopped := since(c.signalled, c.stopped)

	startedLate := wasDeleted && late > lag
	signalledEarly := wasSignalled && early.Abs() <= lag
	waitedOut := wasStopped && c.grace >= minGrace && waited >= c.grace-lag
	var story []string
	if startedLate {
		story = append(story, fmt.Sprintf("started %s after its pod was deleted at %s", inSeconds(late), c.deleted.Format(time.TimeOnly)))
	}
	if wasSignalled {
		story = append(story, fmt.Sprintf("was signalled %s after its start", inSeconds(max(early, 0))))
	}
	kind := evidence.StillTerminating
	switch {
	case waitedOut && (startedLate || signalledEarly):
		kind = evidence.GraceWaitedOut
		story = append(story, fmt.Sprintf("and waited out %s of grace", inSeconds(c.grace)))
	case startedLate && c.stopped.IsZero():
		story = append(story, "and is not seen to stop")
	default:
		return
	}
	r.set.AddSign(evidence.Sign{
		Kind: kind, Pod: c.pod, Container: c.container, ID: c.id, Attempt: evidence.NoAttempt,
		Detail: strings.Join(story, ", "),
	})
}

func keepFirst(first *time.Time, t time.Time) {
	if first.IsZero() || !t.IsZero() && t.Before(*first) {
		*first = t
	}
}

func number(digits string) int {
	n, _ := strconv.ParseUint(digits, 10, 30) // zero if absent, the maximum if too large
	return int(n)
}

func seconds(digits string) time.Duration { return time.Duration(number(digits)) * time.Second }

func inSeconds(d time.Duration) string {
	if d < time.Second {
		return fmt.Sprintf("%.1f s", d.Seconds())
	}
	return fmt.Sprintf("%.0f s", d.Seconds())
}

// The times of logrus in text or JSON, of a journal in ISO form, and of klog's JSON.
var (
	dates = []*regexp.Regexp{
		regexp.MustCompile(`time(?:=|":)"+\d{4}-(\d\d)-(\d\d)[T ](\d\d:\d\d:\d\d(?:\.\d+)?)`),
		regexp.MustCompile(`^\W*\d{4}-(\d\d)-(\d\d)[T ](\d\d:\d\d:\d\d(?:\.\d+)?)`),
	}
	epoch = regexp.MustCompile(`"ts":(\d{10})(\d{3})?(\.\d+)?`) // in seconds or milliseconds
)

// timeOf returns the time of an entry on the node's wall clock, or zero. klog
// gives neither the year nor the zone, so all times are put in one leap year.
func timeOf(entry string) time.Time {
	if m := epoch.FindStringSubmatch(entry); m != nil {
		t, _ := strconv.ParseFloat(m[1]+"."+m[2]+strings.TrimPrefix(m[3], "."), 64)
		at := time.UnixMicro(int64(t * 1e6)).UTC()
		return at.AddDate(2000-at.Year(), 0, 0)
	}
	if at, ok := klogTime(entry); ok {
		return at
	}
	for _, re := range dates {
		if m := re.FindStringSubmatch(entry); m != nil {
			at, _ := time.Parse(time.DateTime, "2000-"+m[1]+"-"+m[2]+" "+m[3])
			return at
		}
	}
	return time.Time{}
}

// klogTime finds a head such as "I0304 15:10:00.104211". An expression for it
// would start with no fixed text, and so be tried at every byte of every line.
func klogTime(entry string) (time.Time, bool) {
	const layout, firstColon = "0102 15:04:05", len("I0102 15")
	for len(entry) > len(layout) {
		skip := strings.IndexByte(entry[firstColon:], ':')
		if skip < 0 || len(entry)-skip <= len(layout) {
			break
		}
		head := entry[skip:]
		entry = head[1:]
		if head[5] != ' ' || !strings.Contains("IWEF", head[:1]) {
			continue
		}
		afterFraction := strings.TrimLeft(head[1+len(layout):], ".0123456789")
		if at, err := time.Parse(layout, head[1:len(head)-len(afterFraction)]); err == nil {
			return at.AddDate(2000, 0, 0), true
		}
	}
	return time.Time{}, false
}

// isLogged tells a program's log entry from an event or a field of a description.
func isLogged(entry string) bool { return !timeOf(entry).IsZero() }
