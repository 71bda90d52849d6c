/* A walker is one place in the graph, with its return stack and the steps that it is working through. */
#pragma once

#include "flow/graph.h"

enum {
    WALKER_STACK_DEPTH = 256
}; /* when it fills, the older half goes; hardware remembers 64 calls at most */

struct walker {
    const uint64_t *step; /* the next one */
    uint64_t depth;       /* a node that reads the stack finds its popped block just above the last call */
    uint64_t input;       /* this and the next two are for flow/lanes.h */
    const struct run *home;
    struct walker *next_lane;
    uint32_t node;
    uint32_t stack[WALKER_STACK_DEPTH + RUN_PUSHES + 1];
    bool misses_turn;
    struct graph *graph;
    const struct space *space; /* the real one */
    struct lens *lens;         /* for that space, if the graph is viewed */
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
    walker->depth = 0;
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

/* Whether to pop is close to random, so nothing here branches on it. */
static ALWAYS_INLINE uint64_t walker_input_at(uint32_t node, const uint64_t *step, uint64_t popped)
{
#ifdef __x86_64__
    __asm__("testb %2, %b1; cmovnz %3, %0"
            : "+r"(popped)
            : "r"(node), "i"(NODE_READS_STEP), "m"(*step)
            : "cc");
    return popped;
#else
    uint64_t next = *step;
    __asm__("" : "+r"(next), "+r"(popped)); /* loads both, which makes the choice a conditional move */
    return node & NODE_READS_STEP ? next : popped;
#endif
}

static ALWAYS_INLINE const uint64_t *walker_step_after(uint32_t node, const uint64_t *step)
{
    return (const void *)((const uint8_t *)step + (node & NODE_READS_STEP));
}

/* Drops the older half of a stack that is full, or makes one that is overdrawn pop "no call". */
uint64_t walker_bring_in_bounds(struct walker *walker, uint64_t depth);

/* Returns the new depth. It copies all of `pushes`, and the word after it, whatever the run pushes: that
 * needs no branch. */
static ALWAYS_INLINE uint64_t walker_apply_to_stack(struct walker *walker, uint64_t depth,
                                                    const struct run *run)
{
    uint64_t after = depth + (uint64_t)run_depth_change(run);
    memcpy(walker->stack + depth, run, offsetof(struct run, input));
    return LIKELY(after < WALKER_STACK_DEPTH) ? after : walker_bring_in_bounds(walker, after);
}

static inline uint64_t walker_next_input(const struct walker *walker)
{
    return walker_input_at(walker->node, walker->step, walker->stack[walker->depth]);
}

/* The next run if it is known, or else NULL; the next run, made anew; and the move. Not at a note. */
const struct run *walker_find_run(const struct walker *walker);
const struct run *walker_make_run(const struct walker *walker);
void walker_take(struct walker *walker, const struct run *run);

/* All three in one. */
const struct run *walker_advance(struct walker *walker);

/* Takes the run for a NOTE_STEP. */
const struct run *walker_advance_by_note(struct walker *walker, const struct note *note);

/* Takes up to `max` runs for as long as they are known, and returns how many numbers it stored. */
size_t walker_collect_known_runs(struct walker *walker, uint32_t *numbers, size_t max);
