/* The trace data in a perf.data. The hardware writes trace into the AUX area, a ring buffer that the kernel
 * keeps for each traced CPU or thread. Two types of record describe what went through a ring:
 *
 *   - The kernel writes an AUX record whenever a range of the ring is complete, as at a context switch. It
 *     gives the time and the thread, and says whether trace was lost.
 *   - The recorder copies the ring into the file from time to time, each copy after an AUXTRACE record.
 *
 * Both give offsets that count all the bytes that the ring has ever taken, but they cut it at different
 * points. This module collects both for each ring, and each protocol then makes streams from the rings. */
#pragma once

#include "capture/perf/file.h"

/* The data of one AUXTRACE record. */
struct auxtrace_buffer {
    uint64_t offset, size, reference;
    const struct file *file;
    uint64_t file_offset;
    uint64_t zeros_at_end; /* during recovery: how many of its last bytes were overwritten with zeros */
};

/* The ring offset at which a buffer ends. A damaged size does not make it wrap. */
static inline uint64_t auxtrace_end(const struct auxtrace_buffer *buffer)
{
    return buffer->offset + MIN(buffer->size, ~buffer->offset);
}

struct aux_record {
    uint64_t offset, size, flags, time;
    int32_t cpu, tid;
};

/* Each of these flags says that trace is missing after the record's range. TRBE reports a collision whenever
 * its buffer wraps, because it collects nothing until its interrupt has been served. */
enum { AUX_FLAGS_OF_LOSS = PERF_AUX_FLAG_TRUNCATED | PERF_AUX_FLAG_PARTIAL | PERF_AUX_FLAG_COLLISION };

static inline bool aux_record_is_pause(const struct perf_record *record)
{
    struct cursor in = record->body;
    cursor_u64(&in);
    uint64_t size = cursor_u64(&in);
    return !size && (cursor_u64(&in) & ~(uint64_t)PERF_AUX_FLAG_COLLISION) == AUX_FLAG_PAUSE;
}

/* A ring belongs to a CPU if the record names one, and otherwise to a thread. */
static inline uint64_t aux_ring_key(int32_t cpu, int32_t tid)
{
    return cpu >= 0 ? (uint32_t)cpu : BIT(32) | (uint32_t)tid;
}

struct aux_ring {
    int32_t cpu, tid;                    /* one of them is -1 */
    VEC(struct auxtrace_buffer) buffers; /* in the file's order */
    VEC(struct aux_record) records;
    int32_t only_thread;       /* the thread that all its AUX records name, or -1 if they differ */
    uint64_t format;           /* AUX_FLAG_RAW_FORMAT or 0 */
    struct stream *stream;     /* of a thread's CoreSight trace, once it is made */
    struct buffer last_sample; /* the trace of the latest sample, if it comes from samples */
    bool is_snapshot;
    bool is_confirmed;  /* a COMM or ITRACE_START record names its CPU or thread too */
    bool needs_sorting; /* during recovery: buffers were added out of order */
};

/* The content of a HW_ID record, in which CoreSight gives a CPU's trace ID. */
struct hardware_id {
    int32_t cpu;
    uint64_t value;
};

/* Since Linux 6.12 each sink has its own trace IDs, and the value says which sink is meant. */
static inline bool hardware_id_names_sink(uint64_t value)
{
    return bit_field(value, 59, 56);
}

/* Before version 6.3, Linux derived a CoreSight unit's trace ID from the number of its CPU. Only the first
 * FIXED_TRACE_IDS CPUs are sure to get one that is unique, and that the architecture does not reserve. */
enum { FIXED_TRACE_IDS = 48 };

static inline uint8_t fixed_trace_id(int cpu)
{
    return (0x10 + 2 * (unsigned)cpu) & 0x7f;
}

struct perf_aux {
    uint32_t kind;      /* an enum auxtrace_kind, or 0 */
    struct buffer info; /* the words of AUXTRACE_INFO */
    VEC(struct aux_ring) rings;
    struct map ring_numbers;        /* 1 + the index in `rings`, by CPU or thread */
    struct map owners;              /* the CPUs and threads that COMM and ITRACE_START records name */
    VEC(struct aux_record) records; /* until they are assigned to rings */
    VEC(struct aux_record) pauses;  /* see AUX_FLAG_PAUSE */
    VEC(struct hardware_id) hardware_ids;
    struct file *sampled_trace; /* a temporary file, if the trace comes from samples */
    /* Whether CPUs or threads were traced is decided by a majority of the buffers, as one may be damaged. */
    uint64_t buffer_count, cpu_buffers, thread_buffers, ownerless_buffers;
    bool traces_cpus; /* as with perf record -a: whichever thread ran was traced */
};

/* Takes any record, and ignores those that are not about the AUX area. */
bool perf_aux_add(struct perf_aux *aux, struct capture *capture, struct perf_record *record);

/* Adds the trace that a sample carries, which is in the record's body. Samples become the buffers of a ring,
 * with a hole wherever they do not overlap. */
bool perf_aux_add_sample(struct perf_aux *aux, struct capture *capture, const struct perf_record *sample);

/* Assigns the AUX records to rings, recovers from damage, sorts the rings, and removes padding and the
 * overlap of snapshots. */
bool perf_aux_finish(struct perf_aux *aux, struct perf_file *perf);

/* Corrects damaged fields of the rings' records, and takes back trace whose AUXTRACE record is lost. */
bool perf_recover_rings(struct perf_aux *aux, struct perf_file *perf);

/* Where the ring ends according to its AUX records, or 0. */
uint64_t aux_ring_announced_end(const struct aux_ring *ring);

/* Where the next buffer begins or, after the last one, where the ring ends. */
uint64_t aux_ring_offset_after(const struct aux_ring *ring, const struct auxtrace_buffer *buffer);

/* The event whose trace this is, or NULL. */
const struct perf_attr *perf_aux_attr(const struct perf_aux *aux, const struct perf_file *perf);

void perf_aux_free(struct perf_aux *aux);

/* Adds an empty stream, named after its CPU or else its thread. */
struct stream *perf_add_stream(struct capture *capture, int32_t cpu, int32_t tid);

/* These make the capture's streams. */
bool perf_load_pt(const struct perf_file *perf, const struct perf_aux *aux);
bool perf_load_etm(const struct perf_file *perf, struct perf_aux *aux);
