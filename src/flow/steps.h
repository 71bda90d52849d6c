/* Steps are what every front end turns its packets into, and all that the walker reads.
 *
 * A step is one 64-bit word: up to 12 branch outcomes (Intel's TNT bits, Arm's atoms), and then an operation
 * with its address. It reads as "these branches were taken or not, and then this happened". Being one word, a
 * step is also the key under which the walker remembers where it led.
 *
 *     63            16 15   13 12                     0
 *     |    address    |  op   | 0..0 1 oldest .. newest |
 *
 * Hardware cuts outcomes into packets differently each time that it takes a path, for instance to make way
 * for a timing packet. Steps take no notice of that. The outcomes since the last operation are packed afresh,
 * STEP_FULL_BITS to a step, so the same path gives the same steps, and the walker knows them again.
 *
 * Whatever is rare or does not fit in a word, such as a timestamp, a gap or an exception, is a note. Notes
 * lie in an array beside the steps, and a step points to each. */
#pragma once

#include "flow/gap.h"

enum step_op {
    /* There are only outcomes. The address field may hold more of them, under a leading 1. If it is just
     * that 1, the outcomes are part of one long packet, whose targets may all come after it. */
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
    /* Execution came up to the next instruction that needs trace. It is too frequent for a note, so it is
     * sent as STEP_BITS with STEP_APPROACH_ADDRESS. */
    STEP_APPROACH,
    STEP_NEW_PAGE_TABLE, /* the same, but that instruction ran too if it sets the page table; only in a note
                          */
};

enum note_kind {
    NOTE_END,   /* follows the last step that has been parsed */
    NOTE_STEP,  /* `detail` is a step_op, with `address` and, for STEP_SKIP, `value` */
    NOTE_GAP,   /* `detail` is the cause */
    NOTE_SYNC,  /* a sync point: the return stack empties. `detail` is a sync_kind */
    NOTE_PLACE, /* execution stands at `address`, unless a branch has just left for it */
    NOTE_ISA,   /* `detail` is the instruction set from here on */
    /* `value` is the clock. `address` is the coarse clock, which leaves out cycle counts and is the one by
     * which the running thread is looked up. */
    NOTE_TIME,
    NOTE_CONTEXT, /* `value` is the thread's id as the trace gives it */
    NOTE_RESTART, /* tracing is about to start again */
    NOTE_SPACE,   /* another address space from here on (flow/space_id.h); it is a message too */
    /* The rest are messages, which do not steer decoding. */
    NOTE_EXCEPTION,   /* `detail` is an exception_family and `value` its number */
    NOTE_TRANSACTION, /* `detail` is a transaction_change */
    NOTE_PTWRITE,     /* `value` is what the program wrote with PTWRITE or TRCIT, at `address` if not 0 */
    NOTE_LEVEL,       /* `detail` is the Arm exception level, and `value` whether it is non-secure */
    NOTE_CYCLES,      /* `value` is the cycles since the last such note, while tracing was on */
    NOTE_INTERRUPTED, /* an interrupt or an exception came before the instruction at `address` */
    NOTE_POWER,       /* `detail` is a power_change, and `address` the clock or 0 */
};

/* The last is Arm's Trace On, which stands for a NOTE_RESTART too. */
enum sync_kind { SYNC_HERE, SYNC_AT_ADDRESS, SYNC_NOT_TRACING, SYNC_OF_STACK_ONLY };
enum exception_family {
    EXCEPTION_X86, /* with no number */
    EXCEPTION_X86_VECTOR,
    EXCEPTION_ARM_V8,
    EXCEPTION_ARM_V7,
    EXCEPTION_ARM_M /* with the number 0 if the trace gives none */
};
enum transaction_change { TRANSACTION_BEGIN, TRANSACTION_COMMIT, TRANSACTION_ABORT };

/* What each has for a `value` is the payload of Intel PT's packet. */
enum power_change {
    POWER_FREQUENCY, /* CBR */
    POWER_REQUEST,   /* MWAIT */
    POWER_SLEEP,     /* PWRE */
    POWER_STOP,      /* EXSTOP */
    POWER_WAKE,      /* PWRX */
};

struct note {
    uint8_t kind, detail;
    uint64_t address, value;
};

enum {
    STEP_OP_SHIFT = 13,
    STEP_ADDRESS_SHIFT = 16,
    STEP_NO_BITS = 1,
    STEP_FIELD_BITS = 12, /* the most outcomes that fit beside an operation */
    /* So many outcomes make a step by themselves, in its address field. More would mean fewer look-ups, but
     * many more different steps in code whose branches depend on its data. */
    STEP_FULL_BITS = 18,
    SHORT_TNT_BITS = 6, /* the most outcomes in Intel's usual packet */
    STEPS_PER_BATCH = 2048,
    NOTES_PER_BATCH = 256,
    STEPS_SLACK = 4608, /* more steps or notes than one packet, or one vector pass, can add */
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

/* A step has room for a signed 48-bit address. AArch64 has 48 bits in both its lower and its upper half,
 * which is one bit too many. No Arm instruction's address ends in binary 10, so that ending is used to say
 * that the top 16 bits are inverted. */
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

/* A step that has outcomes alone, which lie under a leading 1. */
static inline uint64_t step_of_outcomes(uint64_t outcomes)
{
    return step_make(STEP_NO_BITS, STEP_BITS, outcomes);
}

static inline bool outcomes_fill_step(uint64_t outcomes)
{
    return outcomes >= BIT(STEP_FULL_BITS);
}

static inline bool outcomes_fit_field(uint64_t outcomes)
{
    return outcomes < BIT(STEP_FIELD_BITS + 1);
}

/* Takes the oldest STEP_FULL_BITS away from outcomes that fill a step, and returns that step. */
static ALWAYS_INLINE uint64_t outcomes_take_step(uint64_t *outcomes)
{
    unsigned left = highest_bit(*outcomes) - STEP_FULL_BITS;
    uint64_t oldest = *outcomes >> left;
    *outcomes -= (oldest - 1) << left;
    return step_of_outcomes(oldest);
}

static inline void steps_append(struct steps *steps, uint64_t step)
{
    steps->offsets[steps->count] = (uint16_t)steps->offset;
    steps->words[steps->count++] = step;
}

/* Adds an operation, with the outcomes that came before it. */
static inline void steps_put(struct steps *steps, enum step_op op, uint64_t address)
{
    bool fits = outcomes_fit_field(steps->bits);
    if (!fits)
        steps_append(steps, step_of_outcomes(steps->bits));
    if (fits || op != STEP_BITS || address)
        steps_append(steps, step_make(fits ? steps->bits : STEP_NO_BITS, op, address));
    steps->bits = STEP_NO_BITS;
}

static inline void steps_flush(struct steps *steps)
{
    if (steps->bits != STEP_NO_BITS)
        steps_put(steps, STEP_BITS, 0);
}

static ALWAYS_INLINE void steps_note(struct steps *steps, struct note note)
{
    steps_flush(steps);
    /* Copying the whole struct would stall, because its fields have only just been stored. */
    struct note *added = &steps->notes[steps->note_count];
    added->kind = note.kind;
    added->detail = note.detail;
    added->address = note.address;
    added->value = note.value;
    steps_append(steps, step_make(STEP_NO_BITS, STEP_NOTE, steps->note_count++));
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

/* In ETMv3 every instruction takes a bit, and nearly all are 1. There a step's outcomes are a count of
 * instructions that passed their condition, and then perhaps one that failed. Steps so hold many more
 * instructions, and begin at the same few places in the code, which makes them repeat. */
enum { STEP_FAILURE = 1, STEP_PASS = 2, STEP_MAX_PASSES = 60 };

static inline unsigned step_passes(uint32_t outcomes)
{
    return (outcomes - STEP_NO_BITS) / STEP_PASS;
}

static inline unsigned step_failures(uint32_t outcomes)
{
    return (outcomes - STEP_NO_BITS) % STEP_PASS;
}

#define STEP_APPROACH_ADDRESS UINT64_MAX

static inline void steps_approach(struct steps *steps)
{
    steps_flush(steps);
    steps_put(steps, STEP_BITS, STEP_APPROACH_ADDRESS);
}

/* Adds up to 32 outcomes, the oldest in the highest bit, 1 for taken. */
static inline void steps_add_bits(struct steps *steps, uint64_t bits, unsigned count)
{
    uint64_t outcomes = (uint64_t)steps->bits << count | bits;
    while (outcomes_fill_step(outcomes))
        steps_append(steps, outcomes_take_step(&outcomes));
    steps->bits = (uint32_t)outcomes;
}
