/* Finds a run by its node and input. The runs lie in the hash table itself, so that a look-up waits for
 * memory once, and can be announced to the CPU well before. Probing is linear and does not wrap. */
#pragma once

#include "base/common.h"

/* A node is a number above these flags. */
enum {
    NODE_AWAITS = 1,     /* the number is a block that has run, and whose target is still to come */
    NODE_HOLDS = 2,      /* the number is that of a `struct held`, and the block in it awaits its target */
    NODE_IRREGULAR = 4,  /* only in a run's key, to hide it from the fast loops */
    NODE_READS_STEP = 8, /* else it reads the return stack. Equal to a step's size, so that it can be added */
    NODE_SHIFT = 4,
    RUN_DEPTH_SHIFT = 29,
    RUN_PUSHES = 3,
    RUNS_LIMIT = 1 << 20,
    MAX_RUNS = RUNS_LIMIT + (1 << 16), /* a few come between reaching the limit and emptying the graph */
    NODE_SPREAD = 0x2f0b4c47,
};

struct run {
    uint32_t pushes[RUN_PUSHES];
    uint32_t exit; /* the next node; in the top three bits, the signed change of the stack's depth */
    uint64_t input;
    uint32_t node;   /* 0 in a free slot, and in a run for one use */
    uint32_t number; /* from 1, in order of first use */
};

struct run_table {
    struct run *slots;
    uint64_t mask; /* of a slot's distance in bytes */
    uint32_t count;
};

bool run_table_open(struct run_table *table, bool large);
void run_table_close(struct run_table *table);
void run_table_clear(struct run_table *table);

/* The first slot to try. Swapping the bytes brings the good bits of the hash to the bottom, where the table
 * can take one more of them without moving more than half of its runs. */
static ALWAYS_INLINE struct run *run_table_home(const struct run_table *table, uint64_t node, uint64_t input)
{
    uint64_t distance = __builtin_bswap64(hash_mix(input + (uint64_t)node * NODE_SPREAD)) & table->mask;
    return (struct run *)((uint8_t *)table->slots + distance);
}

static ALWAYS_INLINE bool run_has_key(const struct run *run, uint32_t node, uint64_t input)
{
    return LIKELY(run->input == input) && LIKELY(run->node == node);
}

/* What these two return is valid until either is called again. */
const struct run *run_table_find(struct run_table *table, uint32_t node, uint64_t input);
const struct run *run_table_add(struct run_table *table, const struct run *run);

static inline uint32_t run_next_node(const struct run *run)
{
    return run->exit & (uint32_t)low_bits(RUN_DEPTH_SHIFT);
}

static inline int64_t run_depth_change(const struct run *run)
{
    return (int64_t)load64(&run->pushes[RUN_PUSHES - 1]) >> (32 + RUN_DEPTH_SHIFT); /* one instruction */
}

/* Whether all that it does is in its fields, so that its path need not be read. */
static inline bool run_is_regular(const struct run *run)
{
    return run->node && !(run->node & NODE_IRREGULAR);
}
