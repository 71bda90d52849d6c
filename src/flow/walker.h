/* A walker is one place in the graph, with its return stack and the steps that it is working through. */
#pragma once

#include "base/simd.h"
#include "flow/graph.h"

enum {
    WALKER_STACK_DEPTH = 256, /* when it fills, the older half goes; hardware remembers 64 calls at most */
    WALKER_STACK_SIZE = WALKER_STACK_DEPTH * sizeof(uint32_t),
    WALKER_LANES = 4,
};

struct walker {
    struct graph *graph;
    const struct space *space; /* the real one */
    struct lens *lens;         /* for that space, if the graph is viewed */
    const uint64_t *step;      /* the next one */
    uint32_t *top; /* above the last call; a node that reads the stack finds its popped block here */
    uint32_t node;
    uint32_t *stack; /* in `room`, at an odd multiple of its size */
    uint32_t room[1 + 3 * WALKER_STACK_DEPTH + RUN_PUSHES + 1];
};

/* A walker without its graph, in real addresses. Compared with memcmp, so unused parts are zero. */
struct walker_state {
    const struct space *space;
    struct held held; /* its `block` is a block_state */
    uint32_t node_flags, depth;
    struct saved_block {
        uint64_t address, isa;
    } place, stack[WALKER_STACK_DEPTH + 1];
};

/* Starts with tracing off. */
void walker_start(struct walker *walker, struct graph *graph, const struct space *space, enum isa isa);
void walker_save(const struct walker *walker, struct walker_state *state);
void walker_restore(struct walker *walker, struct graph *graph, const struct walker_state *state);

static inline bool walker_awaits_target(const struct walker *walker)
{
    return walker->node & (NODE_AWAITS | NODE_HOLDS);
}

/* The real address of a block that the walker has come by. */
uint64_t walker_address_of(const struct walker *walker, uint32_t id);

/* Goes on at the same address in another instruction set. Not while it awaits a target. */
void walker_change_isa(struct walker *walker, enum isa isa);

/* Goes on in another space, with the same addresses on its stack. False if the branch whose target it awaits
 * is not in that space. */
bool walker_enter_space(struct walker *walker, const struct space *space);

static inline void walker_forget_calls(struct walker *walker)
{
    uintptr_t misfit =
        (WALKER_STACK_SIZE - (uintptr_t)(walker->room + 1)) % (2 * (uintptr_t)WALKER_STACK_SIZE);
    walker->top = walker->stack = walker->room + 1 + misfit / sizeof *walker->room;
}

/* The block at which the walker stands. */
static inline uint32_t walker_block(const struct walker *walker)
{
    uint32_t number = walker->node >> NODE_SHIFT;
    return walker->node & NODE_HOLDS ? walker->graph->runs.held[number].block : number;
}

static inline bool walker_must_pop(const struct walker *walker)
{
    return !(walker->node & NODE_READS_STEP);
}

static inline bool walker_is_at_note(const struct walker *walker)
{
    return !walker_must_pop(walker) && step_op(*walker->step) == STEP_NOTE;
}

/* Takes one run, making it if it is new, and returns it without counting it. Not at a note. */
struct run *walker_advance(struct walker *walker);

/* Takes the run for a NOTE_STEP. */
struct run *walker_advance_by_note(struct walker *walker, const struct note *note);

/* Takes up to `max` runs for as long as they are known, and returns how many numbers it stored. */
size_t walker_collect_known_runs(struct walker *walker, uint32_t *numbers, size_t max);

/* Takes and counts known runs on up to WALKER_LANES walkers of one graph in turn, so that their cache misses
 * overlap. Returns the index of the first walker that meets anything else. */
unsigned walkers_count_known_runs(struct walker *const walkers[], unsigned count, enum simd simd);
