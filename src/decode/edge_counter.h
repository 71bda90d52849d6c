/* Counts the edges of one small trace after another, all of the same code, as a fuzzer needs. Blocks and runs
 * are kept from trace to trace. Nothing sweeps them: the runs and edges that a trace touches are listed as it
 * goes, so its cost does not grow with all that came before. */
#pragma once

#include "decode/engine.h"
#include "decode/events.h"

/* One way out of a branch. */
struct edge {
    uint64_t from, to; /* `to` is 0 if it is unknown */
    uint64_t count;    /* in the last trace */
    uint8_t kind;
    bool is_taken;
};

struct known_run {
    uint64_t hits;      /* that its edges do not have yet */
    uint32_t edges_end; /* in `run_edges`, from 1; 0 until the run is known */
    uint32_t edge_count;
    uint32_t instructions, branches;
};

struct edge_counter {
    /* The result. An edge keeps its index for as long as the counter lives. */
    VEC(struct edge) edges;
    VEC(uint32_t) taken_edges; /* those of the last trace, in order of first use */
    uint64_t instructions, branches;
    struct gap_log gaps; /* the owner may set how many to keep */

    struct decode_options options;
    struct engine engine;
    struct decoder *decoder;
    struct file trace;
    struct stream stream;
    struct map edge_numbers;   /* from 1, by a hash of the edge */
    const struct graph *graph; /* to which the runs belong */
    uint32_t generation;
    VEC(struct known_run) runs; /* by number */
    VEC(uint32_t) run_edges;
    VEC(uint32_t) touched_runs;
    struct flow_batch batch;
};

/* Traces will be like a stream of the capture, which must have a source and code of its own. The counter
 * starts as zeros and must not move. It must be closed even if this fails. */
bool edge_counter_open(struct edge_counter *counter, const struct capture *capture,
                       const struct stream *model, struct error *error);
void edge_counter_close(struct edge_counter *counter);

/* After a failure the result is empty, and the counter can be used again. */
bool edge_counter_run(struct edge_counter *counter, const void *trace, size_t size, struct error *error);
