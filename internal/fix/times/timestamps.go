package times

import (
	"context"
	"time"

	"github.com/crikit/crikit/internal/cri"
)

// correctTimestamp returns the timestamp to report on an event or a sandbox's status.
//
// With the EventedPLEG gate the kubelet drops a pod's status if its timestamp is
// before the cached one's, so a step back of an hour would freeze the status for
// an hour. Only a last timestamp in the future shows such a step: otherwise an
// event that is late must stay late.
func (f *Fix) correctTimestamp(ctx context.Context, call *cri.Call, sandbox cri.Record, timestamp int64) int64 {
	if sandbox.UID == "" || timestamp <= 0 {
		return timestamp
	}
	f.mu.Lock()
	last := f.timestamps[sandbox.UID]
	stepped := timestamp < last && last > time.Now().UnixNano()
	if stepped {
		timestamp = justAfter(last)
	}
	f.timestamps[sandbox.UID] = max(last, timestamp)
	f.mu.Unlock()
	if stepped {
		f.emitOnce(ctx, call, cri.Event{Kind: cri.TimeCorrected, About: sandbox, Detail: "the timestamp of its status"})
	}
	return timestamp
}
