/* Cuts a recording that is still going on into parts. Each part is a whole perf.data in memory, and every
 * instruction is in exactly one of them.
 *
 * Trace can be cut only where decoding can begin, so what follows a ring's last such place is held for the
 * next part. In CoreSight and in the emulator's trace, that is the end of an AUX record. In Intel PT from
 * hardware it is a PSB+, which goes into both parts: its address says how far the earlier one ran. */
#pragma once

#include "capture/perf/writer.h"
#include "record/live/record_log.h"

struct held_trace {
    struct perf_trace trace; /* without its parts; `offset` is that of the first byte that is held */
    struct buffer bytes;
    uint64_t since; /* the part during which that byte came */
    uint64_t cut;   /* the offset at which the next part begins, while one is being made */
};

/* Set `is_emulated`, and zero the rest. */
struct part_cutter {
    bool is_emulated, is_pt, failed;
    uint64_t part;     /* the number of the one that is being collected */
    uint64_t new_size; /* of the trace and the records that have come for it */
    struct record_log sideband, aux_records;
    VEC(struct held_trace) rings;
    struct map ring_numbers; /* from 1, by CPU or thread */
};

/* `sample_type` says which fields end the kernel's records. */
void part_cutter_add_records(struct part_cutter *cutter, struct cursor records, uint64_t sample_type);
void part_cutter_add_trace(struct part_cutter *cutter, const struct perf_trace *trace);

/* Puts the part into an empty buffer, with the writer's events and features. The last part gets all that is
 * held. Returns the size of the part's trace. If memory has run out, the buffer is marked as failed. */
uint64_t part_cutter_cut(struct part_cutter *cutter, const struct perf_writer *writer, bool is_last,
                         struct buffer *out);
void part_cutter_free(struct part_cutter *cutter);
