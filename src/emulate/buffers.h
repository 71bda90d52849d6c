/* Takes each thread's trace to the file, as AUXTRACE buffers that each begin with a sync point.
 *
 * With --snapshot, the buffers are held in memory instead, and the oldest are dropped, as in a ring that
 * overwrites itself. A snapshot writes those that are left. A thread that has ended leaves its buffers to the
 * next snapshot. */
#pragma once

#include "base/map.h"
#include "base/vec.h"
#include "capture/perf/writer.h"

struct held_buffer {
    struct buffer bytes;
    struct perf_origin origin; /* its time is that of the last packet */
    uint64_t offset;
};

/* A zeroed one belongs to a thread that has no trace yet. */
struct thread_buffers {
    uint32_t ring_number; /* 1 + its index in the file, once it has one */
    uint64_t end;         /* the offset after its last buffer */
    VEC(struct held_buffer) held;
};

struct trace_output {
    struct perf_writer *writer;
    uint64_t snapshot_size; /* of each thread's ring, or 0 if all trace is written */
    uint32_t ring_count;
    struct map ends;                  /* the offset after the last buffer, by thread id */
    VEC(struct thread_buffers) ended; /* oldest first */
    uint64_t ended_size;
};

/* How large a thread's buffers should be. */
size_t trace_output_buffer_size(const struct trace_output *output);

/* Returns false if memory ran out. */
bool trace_output_add(struct trace_output *output, struct thread_buffers *buffers,
                      const struct perf_origin *origin, const struct buffer *bytes);

/* These write the buffers that are held: those of one thread, or of all that have ended. */
void trace_output_save(struct trace_output *output, struct thread_buffers *buffers);
void trace_output_save_ended(struct trace_output *output);

/* Takes over the buffers of a thread that has ended, and leaves them empty. */
void trace_output_end_thread(struct trace_output *output, struct thread_buffers *buffers);

void thread_buffers_free(struct thread_buffers *buffers);
void trace_output_free(struct trace_output *output);
