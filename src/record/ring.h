/* The two rings that the kernel shares with us for a CPU or a thread: one of records and one of trace. The
 * kernel moves the heads and we move the tails, except that a flight recorder's trace overwrites itself. */
#pragma once

#include "base/buffer.h"

#include <linux/perf_event.h>
#include <sys/uio.h>

enum ring_mode {
    RING_STREAMING,
    RING_OVERWRITING,          /* the head counts all bytes, as CoreSight's does */
    RING_OVERWRITING_IN_PLACE, /* the head is a place in the ring, as Intel PT's is */
};

enum { RING_WITNESS_SIZE = 4096 };

struct ring {
    struct perf_event_mmap_page *page;
    uint8_t *records, *trace;
    size_t records_size, trace_size; /* powers of two; there may be no trace */
    enum ring_mode mode;
    uint64_t taken; /* the trace before this position has been given out, or overwritten */

    /* The bytes before `taken`, by which a head that is only a place shows that it has gone round. */
    uint8_t witness[RING_WITNESS_SIZE];
};

/* Trace that is still in the ring. */
struct ring_span {
    uint64_t offset, size;
    struct iovec parts[2];
};

/* Maps a zeroed ring, whose sizes and mode are set, or returns false with errno set. */
bool ring_map(struct ring *ring, int descriptor);
void ring_unmap(struct ring *ring);

/* Moves the new records to the end of a buffer. */
void ring_take_records(struct ring *ring, struct buffer *records);

/* The trace that is new since the last release. A ring that overwrites must be stopped. */
struct ring_span ring_peek_trace(const struct ring *ring);
void ring_release_trace(struct ring *ring, const struct ring_span *span);
