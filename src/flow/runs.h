/* The run cache: the walker as a state machine that is built while it runs.
 *
 * A node is a state of the walker. Its input is either the next step or the block on top of the return stack.
 * A run is the answer for one node and one input: the next node, the calls to push, and the path of blocks in
 * between. Once a run is known, taking it again is a look-up and an increment, however long its path. */
#pragma once

#include "flow/blocks.h"
#include "flow/steps.h"

/* A node is a number above these flags. */
enum {
    NODE_AWAITS = 1,     /* the number is a block that has run, and whose target is still to come */
    NODE_HOLDS = 2,      /* the number is that of a `struct held`, and the block in it awaits its target */
    NODE_IRREGULAR = 4,  /* only in a run's key, to hide it from the counting loop */
    NODE_READS_STEP = 8, /* else it reads the return stack. Equal to a step's size, so that it can be added */
    NODE_SHIFT = 4,
    RUN_DEPTH_SHIFT = 29,
    RUN_PUSHES = 3,
};

/* Input that a run could not use up before it needed something else. */
struct held {
    uint64_t bits; /* under a leading 1 */
    uint64_t address;
    uint32_t block;
    uint32_t op;
};

struct run {
    uint32_t pushes[RUN_PUSHES];
    uint32_t exit; /* the next node; in the top three bits, the signed change of the stack's depth */
    uint64_t input;
    uint32_t node;
    uint32_t count; /* signed, as a piece that was decoded in vain is taken back */
};

/* A path is a list of words, each a block number above one of these. */
enum path_kind {
    PATH_END,
    PATH_FALLS,    /* the block ran and took no branch */
    PATH_TAKEN,    /* it ran and took its direct branch */
    PATH_TAKEN_TO, /* it ran and went to the block in the next word, or somewhere unknown if that is 0 */
    PATH_ON,       /* tracing started at the block */
    PATH_OFF,
    PATH_GAP,  /* at the block; the next word is the cause */
    PATH_PUSH, /* the block is pushed; for runs with more calls than `pushes` holds */
    PATH_SHIFT = 3,
};

enum { MAX_RUN_BLOCKS = 1 << 20, MAX_RUNS = 1 << 21, MAX_PATH_WORDS = 1 << 24 };

struct runs {
    struct run *all; /* from 1; the first matches no key */
    uint32_t count;
    struct index index;
    uint32_t *path_at;    /* for each run, where its path starts */
    uint32_t *successors; /* for each run, the one that came after it last time, or 0 */
    uint32_t *paths;
    uint32_t path_words;
    struct held *held; /* from 1 */
    uint32_t held_count;
    struct index held_index;
};

bool runs_open(struct runs *runs, bool large);
void runs_close(struct runs *runs);
void runs_clear(struct runs *runs);

static inline uint64_t run_hash(uint32_t node, uint64_t input)
{
    return hash_mix(input + ((uint64_t)node << 30));
}

static inline uint32_t run_next_node(const struct run *run)
{
    return run->exit & (uint32_t)low_bits(RUN_DEPTH_SHIFT);
}

static inline int64_t run_depth_change(const struct run *run)
{
    return (int64_t)(int32_t)run->exit >> RUN_DEPTH_SHIFT;
}

/* Moves what it finds to the first slot. A collision costs a mispredicted branch, and this way only those
 * between runs that are both in use recur. */
static ALWAYS_INLINE struct run *runs_find_further(struct run *all, uint32_t *first, uint32_t node,
                                                   uint64_t input)
{
    for (uint32_t *slot = first, id; *first && (id = *++slot);) {
        if (all[id].input == input && all[id].node == node) {
            *slot = *first;
            *first = id;
            return &all[id];
        }
    }
    return NULL;
}

static ALWAYS_INLINE struct run *runs_find_in(struct run *all, struct index index, uint32_t node,
                                              uint64_t input)
{
    uint32_t *slot = index_first(&index, run_hash(node, input));
    struct run *run = &all[*slot];
    return LIKELY(run->input == input && run->node == node) ? run : runs_find_further(all, slot, node, input);
}

/* Finds irregular runs too. */
static inline struct run *runs_find(const struct runs *runs, uint32_t node, uint64_t input)
{
    for (const uint32_t *slot = index_first(&runs->index, run_hash(node, input)); *slot; slot++)
        if (runs->all[*slot].input == input && (runs->all[*slot].node & ~NODE_IRREGULAR) == node)
            return &runs->all[*slot];
    return NULL;
}

static inline const uint32_t *runs_path(const struct runs *runs, const struct run *run)
{
    return runs->paths + runs->path_at[run - runs->all];
}

/* Adds a run whose path lies between the end of the last one and `path_end`. With node 0 it is not indexed.
 */
struct run *runs_add(struct runs *runs, struct run run, const uint32_t *path_end);

/* A run, for one use, whose path is the end of another's. */
struct run *runs_add_tail(struct runs *runs, const uint32_t *path);

/* The node that stands for held input, without its NODE_READS_STEP. */
uint32_t runs_hold(struct runs *runs, struct held held);

static inline uint32_t path_word(enum path_kind kind, uint32_t block)
{
    return block << PATH_SHIFT | kind;
}

static inline enum path_kind path_kind(uint32_t word)
{
    return (enum path_kind)(word & low_bits(PATH_SHIFT));
}

static inline const uint32_t *path_next(const uint32_t *word)
{
    return word + (path_kind(*word) == PATH_TAKEN_TO || path_kind(*word) == PATH_GAP ? 2 : 1);
}
