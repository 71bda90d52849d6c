/* One emulated thread's trace. The stream is told each instruction that ran, keeps the thread's clock, feeds
 * the packet encoder, and cuts the packets into buffers (buffers.h).
 *
 * Most encoders need to see only branches, so a run of plain instructions just advances the clock. The
 * functions that end in `_slowly` go one instruction at a time, for encoders, filters and disturbances that
 * need it. */
#pragma once

#include "emulate/blocks.h"
#include "emulate/buffers.h"
#include "emulate/call_timer.h"
#include "emulate/emulate.h"
#include "emulate/unit.h"

/* What the streams of a recording share. */
struct stream_setup {
    struct emulated_unit unit;
    struct trace_output output;
    struct disturbances disturbances;
    bool has_filter;
    uint64_t trigger_threshold; /* or 0 */
    uint64_t trigger_delay;     /* from a hit to its snapshot */
    uint64_t trigger_hits;      /* that have had their snapshots */
    uint64_t snapshots_left;
    unsigned unplaced_signals; /* each of which has left a gap */
};

struct emulated_stream {
    struct stream_setup *setup;
    struct perf_origin origin; /* its time is that of the next instruction */
    struct encoder *encoder;
    struct thread_buffers buffers;
    struct call_timer timer;
    uint64_t instructions;  /* that --filter does not exclude */
    uint64_t previous;      /* the address of the last of them; emulated_stream_run may leave it behind */
    uint64_t last_hit;      /* the number of its latest hit of the trigger, among those of all threads */
    uint64_t snapshot_time; /* at which a delayed snapshot is due, or 0 */
    bool is_fine_grained;   /* the encoder, the filter or the disturbances need every instruction */
    bool is_triggered;      /* the running block has hit the trigger */
};

/* The caller first sets `setup` and `origin`. Returns false if memory ran out. */
bool emulated_stream_open(struct emulated_stream *stream);
void emulated_stream_free(struct emulated_stream *stream);

/* emulated_stream_run reports that the first `count` instructions of a block ran without branching, and
 * emulated_stream_step reports the one after those, which may have branched to the block `next`. That is NULL
 * if tracing stops there anyway. */
void emulated_stream_run_slowly(struct emulated_stream *stream, const struct emulated_block *block,
                                unsigned count);
void emulated_stream_step_slowly(struct emulated_stream *stream, const struct encoder_step *step,
                                 bool is_excluded, bool next_is_excluded);

static inline void emulated_stream_run(struct emulated_stream *stream, const struct emulated_block *block,
                                       unsigned count)
{
    if (UNLIKELY(stream->is_fine_grained || block->has_inner_events)) {
        emulated_stream_run_slowly(stream, block, count);
    } else {
        stream->instructions += count;
        stream->origin.time += count;
    }
}

/* A packet carries the time at which its instruction began. */
static inline void emulated_stream_count(struct emulated_stream *stream, const struct encoder_step *step)
{
    stream->instructions++;
    stream->previous = step->at.address;
    stream->encoder->time = stream->origin.time++;
}

static inline bool emulated_stream_encode(struct emulated_stream *stream, const struct encoder_step *step)
{
    emulated_stream_count(stream, step);
    return !stream->encoder->has_overflowed && encoder_step(stream->encoder, step);
}

static inline void emulated_stream_step(struct emulated_stream *stream, const struct emulated_block *block,
                                        unsigned count, const struct encoder_step *step,
                                        const struct emulated_block *next)
{
    if (UNLIKELY(stream->is_fine_grained))
        emulated_stream_step_slowly(stream, step, block->insns[count].is_excluded,
                                    next && next->insns->is_excluded);
    else
        emulated_stream_encode(stream, step);
    uint64_t threshold = stream->setup->trigger_threshold;
    if (UNLIKELY(threshold))
        stream->is_triggered |= call_timer_step(&stream->timer, step, stream->origin.time) > threshold;
}

/* Reports that the thread entered the kernel, which stops tracing. This does nothing if it has stopped. */
void emulated_stream_stop(struct emulated_stream *stream, enum exception_cause cause,
                          struct isa_address resume);

/* Reports a branch that went to an unknown address with no code, which also stops tracing. */
void emulated_stream_stop_after(struct emulated_stream *stream, const struct encoder_step *branch);

/* Resumes tracing if it has stopped, unless a simulated overflow is still in progress. */
void emulated_stream_start(struct emulated_stream *stream, struct isa_address at);

/* Makes the packets so far one buffer; tracing must be stopped. The next buffer will begin with a sync
 * point, because CoreSight buffers are decoded independently. Returns false if memory ran out. */
bool emulated_stream_write(struct emulated_stream *stream);

/* Saves the thread's part of a snapshot. If it is being traced, it is shown as interrupted before `next`, the
 * first instruction that has not been reported. Returns false if memory ran out. */
bool emulated_stream_take_snapshot(struct emulated_stream *stream, struct isa_address next);
