/* The vector front half that PT and ETMv4 share: from bytes to steps without a branch on the data.
 *
 * Where a packet starts depends on the length of the one before, which looks serial. But a protocol can say
 * for a row of 16 bytes at once where the next packet would be if one started at each. Shuffling that table
 * through itself gives the packet 2, 4, 8 and 16 further on, and these give the whole chain from any entry.
 * Only handing the entry from row to row is serial.
 *
 * On other CPUs, and for every packet that a protocol marks as rare, the plain parsers do the work. */
#pragma once

#include "base/vector.h"
#include "flow/frontend.h"

#ifdef HAVE_VECTORS

/* What a packet would be that started at each byte.  */
struct packet_guesses {
    byte_vector extra_length; /* 0 to 14 bytes after the header */
    byte_vector code;         /* the header, or whatever else tells the protocol its form */
    byte_vector ignored;      /* all ones if it makes no step */
    bool ignores_none;        /* a constant, which saves work */
    byte_vector common;       /* without this or bit 7 here, it is left to the plain parser */
};

enum {
    ROW_SIZE = 16,
    ROWS = VECTOR_SIZE / ROW_SIZE,
    SCAN_SPAN = 2048,
    SCAN_MARGIN = 2 * VECTOR_SIZE, /* bytes that must follow the start of a vector */
    SCAN_GROUP = 64,
};

/* The packets that make steps. */
struct scan {
    size_t count;
    bool met_rare;
    uint8_t codes[SCAN_SPAN + SCAN_GROUP];
    uint16_t starts[SCAN_SPAN + SCAN_GROUP]; /* in the window */
};

typedef struct packet_guesses guess_function(const uint8_t *bytes, const void *context);

/* Places in a row have 0x70 added. One past the row then has bit 7 set, and a shuffle by it gives 0. */
#define ROW_PLACES                                                                                         \
    VECTOR_TABLE(0x70, 0x71, 0x72, 0x73, 0x74, 0x75, 0x76, 0x77, 0x78, 0x79, 0x7a, 0x7b, 0x7c, 0x7d, 0x7e, \
                 0x7f)

/* Moves each place by the table, unless it has left the row. */
VECTOR_INLINE byte_vector hop(byte_vector table, byte_vector places)
{
    return vector_max(places, vector_shuffle(table, places));
}

/* The places of the packets that are not ignored, in order. `entry` moves on to that of the next vector. */
VECTOR_INLINE byte_vector follow_chains(const struct packet_guesses *guesses, size_t *entry)
{
    byte_vector length = guesses->extra_length + 1, past_ignored = ROW_PLACES + (length & guesses->ignored),
                hops[4];
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++)
        past_ignored = guesses->ignores_none ? ROW_PLACES : hop(past_ignored, past_ignored);
    hops[0] = guesses->ignores_none ? ROW_PLACES + length : hop(past_ignored, ROW_PLACES + length);
#pragma GCC unroll 3
    for (int i = 1; i < 4; i++)
        hops[i] = hop(hops[i - 1], hops[i - 1]);

    uint8_t entries[ROWS];
    byte_vector exits = hop(hops[3], hops[3]) & 15;
    __asm__("" : "+m"(exits)); /* one store, from which single bytes can be loaded at once */
#pragma GCC unroll 2
    for (size_t row = 0; row < ROWS; row++) {
        entries[row] = (uint8_t)*entry;
        *entry = ((const uint8_t *)&exits)[row * ROW_SIZE + *entry];
    }
    byte_vector places = vector_shuffle(past_ignored, vector_of_row_starts(entries));
#pragma GCC unroll 4
    for (int i = 3; i >= 0; i--)
        places = vector_interleave(places, hop(hops[i], places));
    return places;
}

/* Finds the packets from the window's place on, up to a rare one or the end of a span, and moves past them.
 */
VECTOR_INLINE void scan_packets(struct scan *scan, struct window *window, guess_function *guess,
                                const void *context)
{
    typedef uint16_t start_vector __attribute__((vector_size(2 * ROW_SIZE)));
    const uint8_t *bytes = window->bytes;
    size_t at = window->at, end = MIN(at + SCAN_SPAN, window->size - SCAN_MARGIN + 1), entry = 0, count = 0;
    start_vector row_start = (start_vector){0} + (uint16_t)(at - 0x70);
    for (; at < end; at += VECTOR_SIZE) {
        struct packet_guesses guesses = guess(bytes + at, context);
        byte_vector places = follow_chains(&guesses, &entry), codes = vector_shuffle(guesses.code, places);
        uint32_t absent = (uint32_t)vector_bits(places),
                 common = (uint32_t)vector_bits(vector_shuffle(guesses.common, places));
        uint32_t rare = (absent | common) ^ (uint32_t)low_bits(VECTOR_SIZE);
        size_t first = count;
#pragma GCC unroll 2
        for (size_t row = 0; row < ROWS; row++, row_start += ROW_SIZE) {
            table_vector row_codes = vector_row(codes, row);
            start_vector starts = VECTOR_WIDEN(vector_row(places, row), start_vector) + row_start;
            memcpy(scan->codes + count, &row_codes, sizeof row_codes);
            memcpy(scan->starts + count, &starts, sizeof starts);
            count += (size_t)__builtin_popcount((uint16_t)(common >> row * ROW_SIZE));
            if (UNLIKELY((uint16_t)(rare >> row * ROW_SIZE))) {
                scan->count = first + count_bits(common & low_bits(lowest_bit(rare)));
                scan->met_rare = true;
                window->at = scan->starts[scan->count];
                return;
            }
        }
    }
    scan->count = count;
    scan->met_rare = false;
    window->at = at + entry;
}

/* By a packet's code: what it adds to a step as the first of two packets, and as the last. */
struct scan_meanings {
    uint64_t first[256]; /* the outcomes of a short packet; STEP_NO_BITS for any other */
    uint64_t last[256];
};

static inline void scan_meanings_init(struct scan_meanings *meanings)
{
    for (size_t code = 0; code < 256; code++)
        meanings->first[code] = STEP_NO_BITS;
}

static inline void scan_meanings_set_outcomes(struct scan_meanings *meanings, uint8_t code, uint64_t bits,
                                              unsigned count)
{
    meanings->first[code] = count <= STEP_PACKET_BITS ? BIT(count) | bits : STEP_NO_BITS;
    meanings->last[code] = step_make(0, STEP_BITS, BIT(count) | bits);
}

/* Has bit 7 set for the codes of short packets of outcomes. */
typedef byte_vector short_function(byte_vector codes);

/* What a packet adds to a step as its last: its meaning, and its address if it has one. */
typedef uint64_t step_function(const uint8_t *packet, size_t code, void *state);

/* Of a group of packets, those that end a step: all but the first, third and so on of each series of short
 * ones. */
static inline uint64_t step_ends(uint64_t shorts, bool one_waits)
{
    const uint64_t even = UINT64_C(0x5555555555555555);
    shorts &= ~(uint64_t)one_waits;
    uint64_t series_starts = shorts & ~(shorts << 1);
    uint64_t from_even = shorts & ~(shorts + (series_starts & even));
    return ~(shorts & ~(from_even ^ even));
}

VECTOR_INLINE void scan_make_steps(const struct scan *scan, const uint8_t *bytes,
                                   const struct scan_meanings *meanings, short_function *is_short,
                                   step_function *step_of, void *state, struct steps *steps)
{
    size_t count = steps->count;
    uint64_t waiting = steps->bits;
    for (size_t group = 0; group < scan->count; group += SCAN_GROUP) {
        const uint8_t *codes = scan->codes + group;
        const uint16_t *starts = scan->starts + group;
        __asm__("" : "+r"(starts)); /* keeps its address from being worked out again for each step */
        unsigned size = (unsigned)MIN(scan->count - group, SCAN_GROUP);
        uint64_t shorts = 0;
#pragma GCC unroll 4
        for (size_t i = 0; i < SCAN_GROUP; i += VECTOR_SIZE)
            shorts |= vector_bits(is_short(vector_load(codes + i))) << i;
        uint64_t ends = step_ends(shorts, waiting != STEP_NO_BITS) & low_bits(size);
        uint64_t first = waiting != STEP_NO_BITS ? waiting : meanings->first[codes[0]];
        waiting = ends >> (size - 1) ? STEP_NO_BITS : meanings->first[codes[size - 1]];
        for (; ends; ends &= ends - 1, count++) {
            size_t last = lowest_bit(ends), code = codes[last], start = starts[last];
            steps->offsets[count] = (uint16_t)start;
            steps->words[count] = step_of(bytes + start, code, state) | first;
            first = meanings->first[codes[last + 1]];
        }
    }
    steps->count = count;
    steps->bits = (uint32_t)waiting;
}

static inline bool scan_can_go_on(const struct window *window, const struct steps *steps)
{
    return window->at < window->limit && window->at + SCAN_MARGIN <= window->size && !steps_are_full(steps);
}
#endif
