/* All that one thread knows of the code: its blocks and runs, under one protocol's rules. It is kept from
 * piece to piece, and emptied when it outgrows its limit. */
#pragma once

#include "flow/runs.h"

enum { GRAPH_DEFAULT_LIMIT = 1 << 20 };

struct graph {
    struct flow_rules rules;
    struct blocks blocks;
    struct runs runs;
    uint32_t number;     /* among its owner's graphs, from 0 */
    uint32_t generation; /* rises when it is emptied */
    uint32_t limit;      /* in runs, at most the default; the other tables are limited in proportion */
};

/* `large` says that much trace is coming, so that memory is better taken in bulk. */
static inline bool graph_open(struct graph *graph, uint32_t limit, bool large)
{
    *graph = (struct graph){.limit = limit};
    return blocks_open(&graph->blocks, large) && runs_open(&graph->runs, large);
}

static inline void graph_close(struct graph *graph)
{
    blocks_close(&graph->blocks);
    runs_close(&graph->runs);
}

static inline void graph_clear(struct graph *graph)
{
    graph->generation++;
    blocks_clear(&graph->blocks);
    runs_clear(&graph->runs);
}

/* Until this is true, the tables have room for several more runs of the greatest length. */
static inline bool graph_is_full(const struct graph *graph)
{
    return graph->runs.count >= graph->limit || graph->blocks.count >= graph->limit / 2 ||
           graph->runs.path_words >= 8 * graph->limit || graph->blocks.domain_count >= MAX_DOMAINS / 4;
}
