package lifecycletest

// NodePromises returns what keeps a node's pods starting, stopping and going away,
// beyond [Promises] and [KubeletPromises]. Each rule is in the CRI's own text, or
// is one that the kubelet relies on. Check them with [ContractOptions.Extra].
//
// CRI-O breaks SandboxStopEndsGrace, LaterStopsChangeNothing, StopHoldsUpNoStats
// and RestartKeepsResize.
func NodePromises() []Promise {
	ignoreSignals, restart := []string{"IgnoreSignals"}, []string{"Restart"}
	return []Promise{
		{"TimedOutContainerIsRetried", "After CreateContainer times out, a retry succeeds, and no attempt exists twice.", nil, inPod(timedOutContainerIsRetried)},
		{"TimedOutSandboxIsRetried", "After RunPodSandbox times out, a retry succeeds, and no attempt exists twice.", nil, timedOutSandboxIsRetried},
		{"TimedOutStartIsReplaced", "After StartContainer times out, the container can be stopped and removed, and the next attempt runs.", nil, inPod(timedOutStartIsReplaced)},
		{"TimedOutTeardownIsRetried", "After the stop or the removal of a container or a sandbox times out, a retry completes it.", nil, timedOutTeardownIsRetried},

		{"ConcurrentSandboxesMakeOne", "Requests that race for one sandbox name make one sandbox, which then keeps the name.", nil, concurrentSandboxesMakeOne},
		{"PodsRunInParallel", "Several pods can be started, and then removed, at the same time.", nil, podsRunInParallel},
		{"ContainerStartsOnce", "A container is running when its start returns, and a second start fails and changes nothing.", nil, inPod(containerStartsOnce)},

		{"StopSignalIsSent", "A stop sends the stop signal, and returns as soon as the container has exited.", nil, inPod(stopSignalIsSent)},
		{"KillComesOnTime", "A process that ignores its stop signal is killed when the grace period ends, neither sooner nor later, and at once if that is zero.", ignoreSignals, inPod(killComesOnTime)},
		{"ShortestGraceWins", "Of two stops under way, the one whose grace period ends first kills the process, and both then succeed.", ignoreSignals, inPod(shortestGraceWins)},
		{"AbandonedStopIsRetried", "After a caller has given up on a stop, the next stop keeps its own grace period and then kills.", ignoreSignals, inPod(abandonedStopIsRetried)},
		{"StopHoldsUpNoOtherCall", "While a container is in its grace period it is reported as running, and other calls are answered.", ignoreSignals, inPod(stopHoldsUpNoOtherCall)},
		{"ClockStepChangesNothing", "A step of the wall clock changes no recorded time, and neither shortens nor lengthens a grace period.", []string{"IgnoreSignals", "StepClock"}, inPod(clockStepChangesNothing)},
		{"UnknownCanBeStopped", "Stopping a container in unknown state, or its sandbox, ends its process.", []string{"MakeUnknown", "Alive"}, inPod(unknownCanBeStopped)},
		{"SandboxStopEndsGrace", "Stopping a sandbox does not wait for the grace period of a container that is being stopped.", ignoreSignals, inPod(sandboxStopEndsGrace)},
		{"SandboxStopKillsEveryContainer", "Stopping a sandbox kills all its containers and keeps their records until they are removed. One that was only created cannot start.", ignoreSignals, inPod(sandboxStopKillsEveryContainer)},

		{"ExitIsNoticed", "A process that exits by itself is reported as exited, with its exit code and time.", nil, inPod(exitIsNoticed)},
		{"KillIsReported", "A container that was killed is reported with the exit code 137, and not as completed or out of memory.", ignoreSignals, inPod(killIsReported)},
		{"ExitIsFinal", "An exited container cannot be started or pass a probe, and a stop of it returns at once.", nil, inPod(exitIsFinal)},
		{"LaterStopsChangeNothing", "Stopping an exited container, or its sandbox, leaves its exit code and times as they are.", nil, inPod(laterStopsChangeNothing)},
		{"TimesAreRecorded", "The times of creation, start and exit are Unix nanoseconds, are set in that order as each happens, and never change.", nil, timesAreRecorded},

		{"RemovedContainerIsGone", "Removing a container, in any state, ends its process and frees its name. It is then not listed, and its status is NotFound.", nil, inPod(removedContainerIsGone)},
		{"RemovedSandboxIsGone", "Removing a sandbox, stopped or not, removes its containers, frees the names and can be repeated. It is then not listed, and its status is NotFound.", nil, inPod(removedSandboxIsGone)},
		{"OtherContainersAreLeftAlone", "Stopping or removing a container affects no other container, no other attempt and not its sandbox.", nil, inPod(otherContainersAreLeftAlone)},
		{"OtherSandboxesAreLeftAlone", "Stopping or removing a sandbox affects no other attempt of it, and no other pod of the same name.", nil, inPod(otherSandboxesAreLeftAlone)},

		{"AnnotationsAreKept", "A sandbox's and a container's labels and annotations are reported as they were given.", nil, annotationsAreKept},
		{"LogPathIsReported", "A container's status has the full path of its log, also after its exit.", nil, inPod(logPathIsReported)},
		{"LogIsReopened", "ReopenContainerLog leaves the container running, with a new log file if the old one was renamed.", nil, inPod(logIsReopened)},
		{"FiltersAreCombined", "A listing has what matches every field of its filter, and is empty if nothing does.", nil, inPod(filtersAreCombined)},
		{"StatsCountEachContainerOnce", "ListContainerStats has each running container once, no CPU or memory use of an exited one, and no removed one.", nil, inPod(statsCountEachContainerOnce)},
		{"StatsFiltersAreApplied", "A request for the stats of one container or one pod gets those, and no other pod's.", nil, inPod(statsFiltersAreApplied)},
		{"StopHoldsUpNoStats", "ListContainerStats is answered while a container is in its grace period.", ignoreSignals, inPod(stopHoldsUpNoStats)},
		{"EventsReportStartAndExit", "A runtime that streams events, or has containers in a sandbox's status, reports each start and exit there.", nil, inPod(eventsReportStartAndExit)},
		{"ResizeIsReported", "UpdateContainerResources leaves the container running, and a status that has resources has the new ones.", nil, inPod(resizeIsReported)},
		{"MissingImageIsNoError", "The status of an absent image is empty and no error, so that the kubelet pulls it. Its removal succeeds.", nil, missingImageIsNoError},
		{"ImageIsKnownByID", "The ID of an image finds it, is listed, and can be used to create a container.", nil, inPod(imageIsKnownByID)},

		{"RestartKeepsRecords", "After the runtime restarts, sandboxes and containers in every state are reported as before, and removed ones stay removed.", restart, inPod(restartKeepsRecords)},
		{"RestartKeepsWatching", "After the runtime restarts, the exit of an earlier container is still noticed, with its exit code.", restart, inPod(restartKeepsWatching)},
		{"RestartKeepsResize", "After the runtime restarts, a status that has resources still has those of the last resize.", restart, inPod(restartKeepsResize)},
		{"RestartKeepsControl", "After the runtime restarts, names are still held, IDs are not reused, and earlier containers can be started, stopped and removed.", restart, inPod(restartKeepsControl)},
	}
}
