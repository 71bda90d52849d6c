/* Keeps a recording in memory, and hands it over one *take* at a time, as a fuzzer needs. A take is all that
 * was traced since the last one. It is given both as the bare bytes from the ring buffer and as a whole
 * perf.data (parts.h), which says what code was mapped and how the trace unit was set up. */
#pragma once

#include "record/live/parts.h"

/* It must not move. */
struct kept_trace {
    struct perf_tap tap; /* for the recorder's options */
    struct part_cutter cutter;
    const struct perf_writer *writer;

    /* The last take. */
    struct buffer capture;
    struct buffer bytes; /* only if `ring_count` is 1 */
    size_t ring_count;   /* of the ring buffers that had trace */
    uint64_t losses;
};

/* It starts as zeros. */
void kept_trace_open(struct kept_trace *kept);

/* The recorder must be stopped and drained. */
bool kept_trace_take(struct kept_trace *kept, struct error *error);
void kept_trace_close(struct kept_trace *kept);
