/* Follows the control-flow graph block by block, to make a run. With the files of its rules, this is the one
 * place that knows what steps mean; everything faster only repeats its answers. It never goes beyond what its
 * input proves. */
#pragma once

#include "flow/graph.h"

/* The run for a node and its input, which is a step other than a note, or a popped block (0 for none). */
const struct run *walk_input(struct graph *graph, uint32_t node, uint64_t input);

/* A run, for one use, for what a NOTE_STEP says. */
const struct run *walk_note(struct graph *graph, uint32_t node, const struct note *note);
