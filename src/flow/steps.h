/* What every front end turns its packets into.
 *
 * A step is one 64-bit word: up to 12 branch outcomes, then an operation with its address. Being a word, it
 * is also the key under which the walker remembers where it leads. Whatever is rare or does not fit is a
 * note, which a step points to.
 *
 *     63            16 15   13 12                     0
 *     |    address    |  op   | 0..0 1 oldest .. newest |
 */
#pragma once

#include "flow/gap.h"

enum step_op {
    /* Only outcomes. The address may hold more of them, under a leading 1. If it is just that 1, they belong
     * to a long packet, whose targets may all come after it. */
    STEP_BITS,
    STEP_TARGET, /* an indirect branch went to the address */
    STEP_ENABLE, /* tracing starts at the address */
    STEP_LEAVE,  /* tracing stops at a branch to the address, or to somewhere unknown if it is 0 */
    STEP_UNTIL,  /* execution reached the address, with no branch that the trace would have shown */
    STEP_SOURCE, /* the instruction at the address was taken, and none before it */
    STEP_STOP,   /* tracing stops here */
    STEP_NOTE,   /* the address is the index of a note */
    /* These fit only in a NOTE_STEP. */
    STEP_JUMP,          /* execution went to the address by no instruction */
    STEP_UNTIL_OR_JUMP, /* STEP_UNTIL if the code leads there, or else STEP_JUMP */
    STEP_THROUGH,       /* the instruction at the address ran, and no branch up to it was taken */
    STEP_SKIP,          /* a counted number of instructions ran in an unknown way, up to the address */
    STEP_STOP_OR_ENTER, /* STEP_STOP, after the next instruction if that enters a guest */
    STEP_LOSE,          /* the flow is unknown from here */
    /* Execution came up to the next instruction that needs trace. Only Intel's rules have it, and they have
     * no STEP_SOURCE, so steps_approach sends it in that one's place. */
    STEP_APPROACH,
};

enum note_kind {
    NOTE_END,   /* of the batch */
    NOTE_STEP,  /* `detail` is a step_op, with `address` and, for STEP_SKIP, `value` */
    NOTE_GAP,   /* `detail` is the cause */
    NOTE_SYNC,  /* a sync point: the return stack empties. `detail` is a sync_kind */
    NOTE_PLACE, /* execution stands at `address`, unless a branch has just left for it */
    NOTE_ISA,   /* `detail` is the instruction set from here on */
    NOTE_TIME,  /* `value` is the clock. `address` is the same without cycle counts, by which threads are told
                 */
    NOTE_CONTEXT, /* `value` is the thread's id as the trace gives it */
    /* The rest do not steer decoding. */
    NOTE_EXCEPTION,   /* `detail` is an exception_family and `value` its number */
    NOTE_TRANSACTION, /* `detail` is a transaction_change */
    NOTE_PTWRITE,     /* `value` is what the program wrote, with PTWRITE or TRCIT */
    NOTE_LEVEL,       /* `detail` is the Arm exception level, and `value` whether it is non-secure */
};

enum sync_kind { SYNC_HERE, SYNC_AT_ADDRESS, SYNC_NOT_TRACING, SYNC_OF_STACK_ONLY };
enum exception_family {
    EXCEPTION_X86,
    EXCEPTION_X86_VECTOR,
    EXCEPTION_ARM_V8,
    EXCEPTION_ARM_V7,
    EXCEPTION_ARM_M
};
enum transaction_change { TRANSACTION_BEGIN, TRANSACTION_COMMIT, TRANSACTION_ABORT };

struct note {
    uint8_t kind, detail;
    uint64_t address, value;
};

enum {
    STEP_OP_SHIFT = 13,
    STEP_ADDRESS_SHIFT = 16,
    STEP_NO_BITS = 1,
    STEP_PACKET_BITS = 6,                    /* the most that are added at once */
    STEP_FULL = 1 << (STEP_PACKET_BITS + 1), /* outcomes from this value up make a step by themselves */
    STEPS_PER_BATCH = 2048,
    NOTES_PER_BATCH = 256,
    STEPS_SLACK = 4608, /* more than one packet, or one vector pass, can add to either */
};

struct steps {
    size_t count, note_count;
    uint32_t bits;   /* outcomes that are in no step yet, under a leading 1 */
    uint32_t offset; /* of the current packet in the window */
    uint64_t words[STEPS_PER_BATCH + STEPS_SLACK];
    uint16_t offsets[STEPS_PER_BATCH + STEPS_SLACK]; /* of the packet that completed each step */
    struct note notes[NOTES_PER_BATCH + STEPS_SLACK];
};

static inline enum step_op step_op(uint64_t step)
{
    return (enum step_op)(step >> STEP_OP_SHIFT & 7);
}

static inline uint64_t step_address(uint64_t step)
{
    return (uint64_t)((int64_t)step >> STEP_ADDRESS_SHIFT);
}

static inline bool step_holds_address(uint64_t address)
{
    return step_address(address << STEP_ADDRESS_SHIFT) == address;
}

/* AArch64 has 48 bits of address in each half, which is one too many. No Arm address ends in binary 10, so
 * that ending stands for the top 16 bits being inverted. */
enum { STEP_PACKED_MARK = 2 };

static inline uint64_t step_pack_address(uint64_t address)
{
    uint64_t inverted = address ^ ~low_bits(64 - STEP_ADDRESS_SHIFT);
    return !(address & 3) && step_holds_address(inverted) ? inverted | STEP_PACKED_MARK : address;
}

static inline uint64_t step_unpack_address(uint64_t address)
{
    return (address & 3) == STEP_PACKED_MARK ? address ^ STEP_PACKED_MARK ^ ~low_bits(64 - STEP_ADDRESS_SHIFT)
                                             : address;
}

static inline uint64_t step_make(uint32_t bits, enum step_op op, uint64_t address)
{
    return address << STEP_ADDRESS_SHIFT | (uint64_t)op << STEP_OP_SHIFT | bits;
}

static inline bool steps_are_full(const struct steps *steps)
{
    return steps->count >= STEPS_PER_BATCH || steps->note_count >= NOTES_PER_BATCH;
}

static inline void steps_put(struct steps *steps, enum step_op op, uint64_t address)
{
    steps->offsets[steps->count] = (uint16_t)steps->offset;
    steps->words[steps->count++] = step_make(steps->bits, op, address);
    steps->bits = STEP_NO_BITS;
}

static inline void steps_flush(struct steps *steps)
{
    if (steps->bits != STEP_NO_BITS)
        steps_put(steps, STEP_BITS, 0);
}

static inline void steps_note(struct steps *steps, struct note note)
{
    steps_flush(steps);
    steps->notes[steps->note_count] = note;
    steps_put(steps, STEP_NOTE, steps->note_count++);
}

static inline void steps_gap(struct steps *steps, enum gap_cause cause)
{
    steps_note(steps, (struct note){.kind = NOTE_GAP, .detail = cause});
}

static inline void steps_add(struct steps *steps, enum step_op op, uint64_t address)
{
    if (op < STEP_NOTE && step_holds_address(address))
        steps_put(steps, op, address);
    else
        steps_note(steps, (struct note){.kind = NOTE_STEP, .detail = op, .address = address});
}

/* Where every instruction takes a bit, nearly all are 1. There a step's outcomes are a count of those, and
 * perhaps one 0. So steps begin at the same few places in the code, and hold many more instructions. */
enum { STEP_FAILURE = 1, STEP_PASS = 2, STEP_MAX_PASSES = 60 };

static inline unsigned step_passes(uint32_t outcomes)
{
    return (outcomes - STEP_NO_BITS) / STEP_PASS;
}

static inline unsigned step_failures(uint32_t outcomes)
{
    return (outcomes - STEP_NO_BITS) % STEP_PASS;
}

static inline void steps_approach(struct steps *steps)
{
    steps_flush(steps);
    steps_put(steps, STEP_SOURCE, 0);
}

/* Adds `count` outcomes, the oldest in the highest bit, 1 for taken. */
static inline void steps_add_bits(struct steps *steps, uint64_t bits, unsigned count)
{
    while (count) {
        unsigned now = MIN(count, STEP_PACKET_BITS);
        count -= now;
        steps->bits = steps->bits << now | (uint32_t)(bits >> count & low_bits(now));
        if (steps->bits >= STEP_FULL)
            steps_put(steps, STEP_BITS, 0);
    }
}

/* Adds a packet of 1 to 31 outcomes by the rule that the vector path follows too: a short one waits for the
 * next packet, unless one is waiting already. */
static inline void steps_add_packet(struct steps *steps, uint64_t bits, unsigned count)
{
    if (steps->bits == STEP_NO_BITS && count <= STEP_PACKET_BITS)
        steps->bits = (uint32_t)(BIT(count) | bits);
    else
        steps_put(steps, STEP_BITS, BIT(count) | bits);
}
