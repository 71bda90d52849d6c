/* The scan of flow/scan.h for vectors of 64 bytes, where making the steps is vector work too. The addresses
 * of a group of steps are completed from those before them, a byte of all at a time, and only then turned
 * into words. */
#pragma once

#include "flow/wide_search.h"

#ifdef HAVE_AVX512

enum { WIDE_HISTORY = 3, WIDE_GROUP = WIDE_SIZE - WIDE_HISTORY };

/* The steps of a group. They stand in the order that wide_store_words needs, and three more lanes hold the
 * latest addresses before them. */
struct wide_group {
    wide_vector codes;
    wide_vector operations; /* as the second byte of a step */
    wide_vector address[WIDE_ADDRESS_SIZE];
};

/* Which step of a group stands in a lane, and the reverse. */
#define WIDE_STEP_IN(lane) ((lane) % 16 / 2 * 8 + (lane) / 16 * 2 + (lane) % 2)
#define WIDE_LANE_OF(step) ((step) % 8 / 2 * 16 + (step) / 8 * 2 + (step) % 2)
#define WIDE_LANE_BEFORE(lane) WIDE_LANE_OF((WIDE_STEP_IN(lane) + WIDE_SIZE - 1) % WIDE_SIZE)
#define WIDE_AGE_IN_BYTES(lane) (uint8_t)((WIDE_SIZE - 1 - WIDE_STEP_IN(lane)) * 8)

/* The last three steps of a group, which come before the first if one counts around. */
#define WIDE_HISTORY_LANES (BIT(WIDE_LANE_OF(61)) | BIT(WIDE_LANE_OF(62)) | BIT(WIDE_LANE_OF(63)))

/* Puts the latest addresses, which are the words of `history`, into their lanes. */
WIDE_INLINE void wide_add_history(struct wide_group *group, wide_vector history)
{
    WIDE_EACH (i, WIDE_ADDRESS_SIZE) {
        wide_vector places = WIDE_OF(WIDE_AGE_IN_BYTES) + (uint8_t)(i + STEP_ADDRESS_SHIFT / 8);
        group->address[i] = wide_choose(WIDE_HISTORY_LANES, wide_pick(history, places), group->address[i]);
    }
}

/* For each lane, the one that supplies a part of its address: itself, or else whichever supplies `others`. */
WIDE_INLINE wide_vector wide_find_suppliers(uint64_t suppliers, wide_vector others)
{
    wide_vector lanes = wide_choose(suppliers | WIDE_HISTORY_LANES, WIDE_OF(WIDE_PLACE), others);
#pragma GCC unroll 6
    for (int i = 0; i < 6; i++)
        lanes = wide_pick(lanes, lanes);
    return lanes;
}

WIDE_INLINE void wide_store_words(uint64_t *words, wide_vector outcomes, const struct wide_group *group)
{
    const wide_vector *address = group->address;
    const wide_vector planes[] = {outcomes,   group->operations, address[0], address[1],
                                  address[2], address[3],        address[4], address[5]};
    __m512i pairs[2][4], fours[4][2];
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++) {
        pairs[0][i] = _mm512_unpacklo_epi8((__m512i)planes[2 * i], (__m512i)planes[2 * i + 1]);
        pairs[1][i] = _mm512_unpackhi_epi8((__m512i)planes[2 * i], (__m512i)planes[2 * i + 1]);
    }
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++) {
        const __m512i *pair = &pairs[i / 2][i % 2 * 2];
        fours[i / 2 * 2][i % 2] = _mm512_unpacklo_epi16(pair[0], pair[1]);
        fours[i / 2 * 2 + 1][i % 2] = _mm512_unpackhi_epi16(pair[0], pair[1]);
    }
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++) {
        _mm512_storeu_si512(words + 16 * i, _mm512_unpacklo_epi32(fours[i][0], fours[i][1]));
        _mm512_storeu_si512(words + 16 * i + 8, _mm512_unpackhi_epi32(fours[i][0], fours[i][1]));
    }
}

/* Adds to the front of `history` the last three of the words that `addresses` marks. */
WIDE_INLINE wide_vector wide_remember(wide_vector history, const uint64_t *words, uint64_t addresses)
{
    unsigned count = (unsigned)__builtin_popcountll(addresses);
    uint64_t latest = _pdep_u64(low_bits(WIDE_HISTORY) << (count - MIN(count, WIDE_HISTORY)), addresses);
    for (; latest; latest &= latest - 1)
        history = (wide_vector)_mm512_alignr_epi64(
            (__m512i)history, _mm512_set1_epi64((long long)words[lowest_bit(latest)]), 7);
    return history;
}

/* One of the two bytes that a plane has for each of these steps. */
WIDE_INLINE wide_vector wide_load_bytes(const uint16_t *plane, wide_vector steps, uint8_t byte)
{
    return wide_pick_of_two(wide_load(plane), wide_load(plane + WIDE_SIZE / 2), steps + steps + byte);
}

WIDE_INLINE wide_vector wide_make_steps(const struct wide_scan *scan, const struct wide_protocol *protocol,
                                        wide_vector history, struct steps *steps)
{
    const wide_vector order = WIDE_OF(WIDE_STEP_IN);
    uint64_t *words = steps->words + steps->count;
    for (size_t first = 0; first < scan->count; first += WIDE_GROUP) {
        struct wide_group group = {.codes = wide_load_bytes(scan->planes[0] + first, order, 1)};
#pragma GCC unroll 6
        for (size_t i = 0; i < WIDE_ADDRESS_SIZE; i++)
            group.address[i] = wide_load_bytes(scan->planes[1 + i / 2] + first, order, i % 2);
        protocol->complete(&group, history);
        wide_store_words(words + first, wide_load_bytes(scan->planes[0] + first, order, 0), &group);
        uint64_t addresses =
            protocol->find_addresses(wide_load_bytes(scan->planes[0] + first, WIDE_OF(WIDE_PLACE), 1));
        history = wide_remember(history, words + first,
                                _bzhi_u64(addresses, (unsigned)MIN(scan->count - first, WIDE_GROUP)));
    }
    steps->count += scan->count;
    return history;
}

/* `history` holds the latest addresses as steps do, the newest first. */
WIDE_INLINE void wide_scan(const struct wide_protocol *protocol, const void *context,
                           uint64_t history[WIDE_HISTORY], struct window *window, struct steps *steps)
{
    struct wide_scan scan;
    __m512i words =
        _mm512_setr_epi64((long long)history[0], (long long)history[1], (long long)history[2], 0, 0, 0, 0, 0);
    for (scan.met_rare = false;
         !scan.met_rare && scan_can_go_on(window, steps) && window->at + WIDE_MARGIN <= window->size;) {
        wide_find_steps(&scan, protocol, context, window, steps);
        words = (__m512i)wide_make_steps(&scan, protocol, (wide_vector)words, steps);
    }
    for (size_t age = 0; age < WIDE_HISTORY; age++)
        history[age] = (uint64_t)words[age];
}
#endif
