/* The counting path: decodes in any order, on several threads, and only counts how often each run is taken.
 */
#pragma once

#include "decode/engine.h"
#include "decode/gap_log.h"

/* Keeps the workers' blocks and runs from one capture to the next. A zeroed cache is empty. */
struct count_cache {
    VEC(struct engine) engines;
};

void count_cache_free(struct count_cache *cache);

/* Takes the counts out of the runs. These are called on a worker's thread with its own state, and fail
 * only for want of memory. */
struct harvester {
    void *owner;
    void *(*open)(void *owner);
    /* Takes and zeroes the count of each run. They belong to one stream, and may be negative. */
    bool (*harvest)(void *state, struct graph *graph, const struct stream *stream);
    /* The graph is about to be emptied or closed. */
    bool (*release)(void *state, struct graph *graph);
    /* Adds the state to the owner's result, and frees it. Workers may call this at the same time. */
    bool (*close)(void *state);
};

bool count_runs(const struct capture *capture, const struct decode_options *options,
                const struct harvester *harvester, struct gap_log *gaps, struct error *error);
