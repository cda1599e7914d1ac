package cli

import (
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/net/netutil"

	"github.com/crikit/crikit"
)

// Anyone who can reach the port may scrape, so a scraper gets little time, and
// all of them together few of the file descriptors that calls need.
const (
	scrapeTimeout = 10 * time.Second
	maxScrapers   = 16
)

// interventionKinds has every kind of event but a failed lookup. Their counters
// start at zero, since Prometheus sees no increase in a series that starts at one.
var interventionKinds = []crikit.EventKind{
	crikit.EventTimeCorrected, crikit.EventStatusRefreshed,
	crikit.EventUnknownStopped, crikit.EventUnknownStopFailed,
	crikit.EventRetryJoined, crikit.EventCreationHidden, crikit.EventCreationTimedOut, crikit.EventCreationPanicked,
	crikit.EventCreationDiscarded, crikit.EventCreationFailed, crikit.EventLogLinkLost,
	crikit.EventNameConflict, crikit.EventExitedRemoved, crikit.EventRemovalFailed,
	crikit.EventDuplicateFound, crikit.EventDuplicateRefused,
	crikit.EventStopHeld, crikit.EventExitMissed, crikit.EventStatsDropped,
}

// counters counts events, repeated ones too, for Prometheus.
type counters struct {
	reportOnly bool

	mu            sync.Mutex
	failedLookups uint64
	interventions map[crikit.EventKind]uint64
	connected     bool
	outages       uint64
}

func newCounters(reportOnly bool) *counters {
	c := &counters{reportOnly: reportOnly, interventions: map[crikit.EventKind]uint64{}}
	for _, kind := range interventionKinds {
		c.interventions[kind] = 0
	}
	return c
}

func (c *counters) add(e crikit.Event) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e.Kind == crikit.EventLookupFailed {
		c.failedLookups++
	} else {
		c.interventions[e.Kind]++
	}
}

// setConnected notes a change of the runtime's state, and returns the number of
// its outages so far.
func (c *counters) setConnected(connected bool) uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.connected = connected
	if !connected {
		c.outages++
	}
	return c.outages
}

// text returns the counts in Prometheus's text format.
func (c *counters) text(forwarded uint64) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	up := 0
	if c.connected {
		up = 1
	}
	text := fmt.Appendf(nil, `# HELP crikit_proxy_build_info The proxy's version.
# TYPE crikit_proxy_build_info gauge
crikit_proxy_build_info{version=%q} 1
# HELP crikit_proxy_runtime_up Whether the proxy is connected to the runtime.
# TYPE crikit_proxy_runtime_up gauge
crikit_proxy_runtime_up %d
# HELP crikit_proxy_runtime_outages_total How often the proxy has lost the runtime, or started without it.
# TYPE crikit_proxy_runtime_outages_total counter
crikit_proxy_runtime_outages_total %d
# HELP crikit_proxy_forwarded_calls_total Calls that clients have made through the proxy.
# TYPE crikit_proxy_forwarded_calls_total counter
crikit_proxy_forwarded_calls_total %d
# HELP crikit_proxy_failed_lookups_total Lookups of the proxy's own that failed or timed out.
# TYPE crikit_proxy_failed_lookups_total counter
crikit_proxy_failed_lookups_total %d
# HELP crikit_proxy_interventions_total What the proxy did or found, by kind of event.
# TYPE crikit_proxy_interventions_total counter
`, version(), up, c.outages, forwarded, c.failedLookups)
	for _, kind := range slices.Sorted(maps.Keys(c.interventions)) {
		text = fmt.Appendf(text, "crikit_proxy_interventions_total{kind=%q,report_only=\"%t\"} %d\n", kind, c.reportOnly, c.interventions[kind])
	}
	return text
}

// serve publishes the counts on a TCP address until stop is called.
func (c *counters) serve(address string, forwarded func() uint64, log *slog.Logger) (stop func(), err error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		_, _ = w.Write(c.text(forwarded())) // fails only if the scraper has gone
	})
	server := &http.Server{
		Handler: mux, ReadTimeout: scrapeTimeout, WriteTimeout: scrapeTimeout, MaxHeaderBytes: 16 << 10,
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	ended := make(chan error, 1)
	go func() { ended <- server.Serve(netutil.LimitListener(listener, maxScrapers)) }()
	log.Info("serving metrics", "url", "http://"+listener.Addr().String()+"/metrics")
	return func() {
		server.Close()
		<-ended
	}, nil
}
