/* The counting loop. One walker would wait for memory at every run, so several walkers of one graph stand in
 * a ring and take turns: each asks for its next run and finds it in the cache when its turn comes again. */
#pragma once

#include "base/simd.h"
#include "flow/walker.h"

enum { MAX_LANES = 12, STACKLESS_LANES = 7 };

/* Where every return has its address in the trace, no run touches the stack. */
static inline unsigned lanes_wanted(const struct graph *graph)
{
    return graph->rules.returns == RETURNS_TRACED ? STACKLESS_LANES : MAX_LANES;
}

/* Readies every walker of a ring that has been linked by `next_lane`. */
void lanes_aim(struct walker *first);

/* Takes and counts runs around the ring, and returns the first walker that
 * meets a note, a gap or a full graph. Since the last call, only `moved` may have been moved, unless by
 * walker_restore. */
struct walker *lanes_count(struct walker *moved, unsigned lane_count, enum simd simd);
