/* The vector front half that PT and ETMv4 share: from bytes to steps without a branch on the data.
 *
 * Where a packet starts depends on the length of the one before, which looks serial. But a protocol can say
 * for 32 bytes at once how long a packet would be if it started at each. Shuffling that table through itself
 * four times then follows all chains to the end of each 16 bytes, and only picking the true chain is serial.
 *
 * On other CPUs, and for every packet that a protocol marks as rare, the plain parsers do the work. */
#pragma once

#include "flow/frontend.h"

#if defined(HAVE_AVX2) || defined(HAVE_NEON)
#define HAVE_SCAN 1

#ifdef HAVE_AVX2
#define SCAN_TARGET TARGET_AVX2
enum { VECTOR_SIZE = 32 };
#else
#define SCAN_TARGET
enum { VECTOR_SIZE = 16 };
#endif
#define SCAN_INLINE SCAN_TARGET static ALWAYS_INLINE

typedef uint8_t byte_vector __attribute__((vector_size(VECTOR_SIZE)));
typedef int8_t signed_vector __attribute__((vector_size(VECTOR_SIZE)));
typedef uint8_t table_vector __attribute__((vector_size(16)));
typedef uint16_t position_vector __attribute__((vector_size(16)));

SCAN_INLINE byte_vector vector_load(const uint8_t *bytes)
{
    byte_vector vector;
    memcpy(&vector, bytes, sizeof vector);
    return vector;
}

#ifdef HAVE_AVX2
SCAN_INLINE byte_vector vector_of_table(table_vector table)
{
    return (byte_vector)_mm256_broadcastsi128_si256((__m128i)table);
}

/* In each 16 bytes, `table` at the low nibble of `indexes`, or 0 where an index has bit 7 set. */
SCAN_INLINE byte_vector vector_shuffle(byte_vector table, byte_vector indexes)
{
    return (byte_vector)_mm256_shuffle_epi8((__m256i)table, (__m256i)indexes);
}

SCAN_INLINE byte_vector vector_max(byte_vector a, byte_vector b)
{
    return (byte_vector)_mm256_max_epu8((__m256i)a, (__m256i)b);
}

/* Bit 7 of each byte. */
SCAN_INLINE uint64_t vector_bits(byte_vector vector)
{
    return (uint32_t)_mm256_movemask_epi8((__m256i)vector);
}
#else
SCAN_INLINE byte_vector vector_of_table(table_vector table)
{
    return table;
}

SCAN_INLINE byte_vector vector_shuffle(byte_vector table, byte_vector indexes)
{
    return vqtbl1q_u8(table, indexes & 0x8f);
}

SCAN_INLINE byte_vector vector_max(byte_vector a, byte_vector b)
{
    return vmaxq_u8(a, b);
}

SCAN_INLINE uint64_t vector_bits(byte_vector vector)
{
    byte_vector weighted = (vector >> 7) << (byte_vector){0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3, 4, 5, 6, 7};
    return vaddv_u8(vget_low_u8(weighted)) | (uint64_t)vaddv_u8(vget_high_u8(weighted)) << 8;
}
#endif

#define VECTOR_TABLE(...) vector_of_table((table_vector){__VA_ARGS__})
#define VECTOR_IS(vector, value) ((byte_vector)((vector) == (value)))

SCAN_INLINE byte_vector vector_has_top_bit(byte_vector vector)
{
    return (byte_vector)((signed_vector)vector < 0);
}

/* What a packet would be that started at each byte. The masks count by their bit 7. */
struct packet_guesses {
    byte_vector length;  /* 1 to 16 */
    byte_vector ignored; /* it makes no step */
    byte_vector rare;    /* it is left to the plain parser */
};

enum {
    SCAN_BLOCK_SIZE = 64,
    SCAN_SPAN = 16 * SCAN_BLOCK_SIZE,
    SCAN_MARGIN = SCAN_BLOCK_SIZE + 32, /* bytes that must follow the start of a block */
};

/* By header byte: the outcomes that a packet carries, or the step_op that it ends a step with. */
struct header_meaning {
    uint32_t value;
    uint32_t bit_count;
};

struct scan_tables {
    struct header_meaning meanings[256];
    position_vector set_bits[256]; /* the positions of the bits of each byte */
};

void scan_tables_init(struct scan_tables *tables);

struct scan {
    size_t size; /* the bytes passed, up to the next packet's start */
    size_t count;
    bool met_rare;
    uint16_t starts[SCAN_SPAN + 8]; /* of the packets that make steps */
};

typedef struct packet_guesses guess_function(const uint8_t *bytes, const void *context);

/* For each byte as a packet's start, within its 16: the starts on the way and where the chain leaves them. */
struct chains {
    uint8_t low[SCAN_BLOCK_SIZE], high[SCAN_BLOCK_SIZE], exit[SCAN_BLOCK_SIZE];
};

SCAN_INLINE void follow_chains(byte_vector length, struct chains *chains, size_t at)
{
    /* With 0x70 added, a position past these 16 bytes has bit 7 set, and a shuffle by it gives 0. */
    byte_vector next = length + VECTOR_TABLE(0x70, 0x71, 0x72, 0x73, 0x74, 0x75, 0x76, 0x77, 0x78, 0x79, 0x7a,
                                             0x7b, 0x7c, 0x7d, 0x7e, 0x7f);
    byte_vector low = VECTOR_TABLE(1, 2, 4, 8, 16, 32, 64, 128);
    byte_vector high = VECTOR_TABLE(0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 4, 8, 16, 32, 64, 128);
#pragma GCC unroll 4
    for (int round = 0; round < 4; round++) {
        if (round < 3)
            low |= vector_shuffle(low, next);
        high |= vector_shuffle(high, next);
        next = vector_max(next, vector_shuffle(next, next));
    }
    next &= 15;
    memcpy(chains->low + at, &low, sizeof low);
    memcpy(chains->high + at, &high, sizeof high);
    memcpy(chains->exit + at, &next, sizeof next);
}

/* Finds the packets from the window's place on, up to a rare one or the end of a span. */
SCAN_INLINE void scan_packets(struct scan *scan, const struct window *window,
                              const struct scan_tables *tables, guess_function *guess, const void *context)
{
    const uint8_t *bytes = window->bytes + window->at;
    size_t span = MIN(SCAN_SPAN, window->size - window->at - SCAN_MARGIN + 1), entry = 0, at = 0;
    uint16_t *out = scan->starts;
    position_vector base = {0};
    uint64_t rare = 0;
    for (; at < span && !rare; at += SCAN_BLOCK_SIZE) {
        struct chains chains;
        uint64_t ignored = 0, starts = 0;
#pragma GCC unroll 4
        for (size_t i = 0; i < SCAN_BLOCK_SIZE; i += VECTOR_SIZE) {
            struct packet_guesses guesses = guess(bytes + at + i, context);
            ignored |= vector_bits(guesses.ignored) << i;
            rare |= vector_bits(guesses.rare) << i;
            follow_chains(guesses.length, &chains, i);
        }
#pragma GCC unroll 4
        for (size_t i = 0; i < SCAN_BLOCK_SIZE; i += 16) {
            starts |= (uint64_t)chains.low[i + entry] << i | (uint64_t)chains.high[i + entry] << (i + 8);
            entry = chains.exit[i + entry];
        }
        rare &= starts;
        starts &= ~ignored & (rare - 1) & ~rare;
#pragma GCC unroll 8
        for (size_t i = 0; i < SCAN_BLOCK_SIZE; i += 8, base += 8) {
            uint8_t part = (uint8_t)(starts >> i);
            position_vector positions = tables->set_bits[part] + base;
            memcpy(out, &positions, sizeof positions);
            out += count_bits(part);
        }
    }
    scan->count = (size_t)(out - scan->starts);
    scan->met_rare = rare;
    scan->size = rare ? at - SCAN_BLOCK_SIZE + lowest_bit(rare) : at + entry;
}

/* Makes the steps of the scanned packets, all but their addresses, and returns the index of the first. */
SCAN_INLINE size_t scan_make_steps(const struct scan *scan, const struct window *window,
                                   const struct scan_tables *tables, bool has_long_packets,
                                   struct steps *steps)
{
    const uint8_t *bytes = window->bytes;
    size_t first = steps->count, count = first, origin = window->at;
    uint64_t bits = steps->bits;
#pragma GCC unroll 4
    for (size_t i = 0; i < scan->count; i++) {
        size_t at = origin + scan->starts[i];
        const struct header_meaning *meaning = &tables->meanings[bytes[at]];
        if (has_long_packets && UNLIKELY(meaning->bit_count > STEP_PACKET_BITS)) {
            steps->count = count;
            steps->bits = (uint32_t)bits;
            steps->offset = (uint32_t)at;
            steps_add_bits(steps, meaning->value, meaning->bit_count);
            count = steps->count;
            bits = steps->bits;
            continue;
        }
        bits = bits << meaning->bit_count | meaning->value;
        steps->words[count] = bits;
        steps->offsets[count] = (uint32_t)at;
        count += bits >= STEP_FULL;
        bits = __builtin_expect_with_probability(bits >= STEP_FULL, 1, 0.5) ? STEP_NO_BITS : bits;
    }
    steps->count = count;
    steps->bits = (uint32_t)bits;
    return first;
}

static inline bool scan_can_go_on(const struct window *window, const struct steps *steps)
{
    return window->at < window->limit && window->at + SCAN_MARGIN <= window->size && !steps_are_full(steps);
}
#endif
