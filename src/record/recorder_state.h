/* What recorder.c, which opens and closes a recording, shares with recorder_drain.c, which runs it. */
#pragma once

#include "record/inventory.h"
#include "record/recorder.h"
#include "record/trigger.h"

#include <poll.h>

/* The first events of the file. */
enum { EVENT_TRACE, EVENT_TRACKING };

struct recorder {
    struct scope scope;
    struct trace_setup setup;
    struct taps taps;
    struct trigger trigger;
    struct inventory inventory;
    struct perf_writer *writer;
    char *folder; /* if the capture is one */
    bool replaced_folder;

    bool is_snapshot, is_tracing, has_started, has_new_mappings;
    bool has_dynamic_ids;              /* the kernel has announced a trace ID */
    uint64_t flush_period, flush_time; /* of the next one */
    struct buffer records;
    VEC(struct pollfd) polled;
    struct recorder_summary summary;
};
