/* QEMU shows no registers, so two things are learnt only from what a thread does later: where a signal
 * interrupted it, and whether some 32-bit Arm code is A32 or T32. */
#pragma once

#include "record/emulated_blocks.h"

/* The unread part of a ring. */
struct ring_reader {
    const struct ring *ring;
    uint32_t at, head;
};

static inline struct message ring_take(struct ring_reader *reader)
{
    struct message message;
    memcpy(&message, &reader->ring->words[reader->at++ % RING_WORDS], sizeof message);
    return message;
}

/* For both, `later` begins just after the message of `block`, and false means that the ring does not tell. */

/* The block at which the thread goes on when the handler that begins with `block` has returned. */
bool lookahead_find_resumption(struct emulated_blocks *blocks, struct ring_reader later,
                               const struct emulated_block *block, const struct emulated_block **resumption);

/* For a block with two readings, the one that explains what follows. If it fails, `isa` is a guess. */
bool lookahead_find_isa(struct emulated_blocks *blocks, struct ring_reader later,
                        const struct emulated_block *block, enum isa *isa);
