/* The first half of flow/wide_scan.h. It follows the chain of packets through 64 bytes at once, and keeps
 * each step's packet in *planes*: arrays that hold the same bytes of every step. */
#pragma once

#include "base/wide_vector.h"
#include "flow/scan.h"

#ifdef HAVE_AVX512

/* What a protocol says of a packet that would start at each byte: its length and these. */
enum {
    WIDE_LENGTH = 15,
    WIDE_DOUBTFUL = 0x10, /* ignored only if the protocol lets it pass, and otherwise rare */
    WIDE_IGNORED = 0x20,
    WIDE_RARE = 0x40,
};

struct wide_guesses {
    wide_vector form;
    wide_vector code; /* the header, or whatever else tells the protocol its form */
};

enum {
    WIDE_MARGIN = WIDE_SIZE + 16, /* bytes that must follow the start of a vector */
    WIDE_ADDRESS_SIZE = 6,
    WIDE_PLANE_SIZE = SCAN_SPAN + 3 * WIDE_SIZE,
};

struct wide_scan {
    size_t count;
    bool met_rare;
    /* The first has the outcomes of a short packet that came first, and the code of the step's last packet.
     * The others have that one's payload. */
    uint16_t planes[1 + WIDE_ADDRESS_SIZE / 2][WIDE_PLANE_SIZE];
};

struct wide_group;

struct wide_protocol {
    struct wide_guesses (*guess)(const uint8_t *bytes, const void *context);
    bool (*lets_pass)(const uint8_t *packet, const void *context); /* may be NULL */
    /* Returns the short packets of outcomes, and gives their outcomes under a leading 1. */
    uint64_t (*find_shorts)(wide_vector codes, wide_vector *outcomes);
    /* The packets that become the latest address. */
    uint64_t (*find_addresses)(wide_vector codes);
    /* Turns the payloads in `address` into what the steps hold there, and sets the operations. */
    void (*complete)(struct wide_group *group, wide_vector history);
};

#define WIDE_PLACE(at) (at)
#define WIDE_HALF(at) ((at) / 2)
#define WIDE_PARITY(at) ((at) % 2)
#define WIDE_ODD UINT64_C(0xaaaaaaaaaaaaaaaa)
#define WIDE_PLACE_BEFORE(at) ((at) ? (at)-1 : WIDE_SIZE)

/* Each operation waits long for the one before it, and a CPU looks only a little way ahead. So several
 * vectors go through every stage side by side. */
enum { WIDE_ABREAST = 4 };
#define WIDE_EACH(i, count) _Pragma("GCC unroll 8") for (size_t i = 0; (i) < (count); (i)++)

/* Where the search for steps stands. */
struct wide_search {
    wide_vector entry;   /* the place of the next packet, in every byte */
    wide_vector waiting; /* the outcomes of a short packet, likewise, or STEP_NO_BITS */
    const uint8_t *bytes;
    size_t at, count;
    uint16_t *offsets;
    bool one_waits;
    size_t rare_at; /* SIZE_MAX until a rare packet is met */
};

/* The packets of one vector. */
struct wide_packets {
    wide_vector code;   /* by place */
    wide_vector places; /* in order */
    uint64_t kept;      /* those that are neither ignored nor rare */
};

/* Drops the packets from the first rare one on. */
WIDE_INLINE void wide_stop_at_rare(struct wide_search *search, const struct wide_protocol *protocol,
                                   const void *context, struct wide_packets *packets, size_t start,
                                   uint64_t unusual, uint64_t rare)
{
    if (search->rare_at != SIZE_MAX) {
        packets->kept = 0;
        return;
    }
    for (; unusual; unusual &= unusual - 1) {
        unsigned index = lowest_bit(unusual);
        size_t at = start + wide_first(wide_pick(packets->places, wide_repeat((uint8_t)index)));
        if ((rare >> index & 1) || !protocol->lets_pass ||
            !protocol->lets_pass(search->bytes + at, context)) {
            packets->kept &= low_bits(index);
            search->rare_at = at;
            return;
        }
    }
}

/* A chain ends at the packet that is rare or reaches the vector's end, which leads to itself. */
WIDE_INLINE void wide_follow_chains(struct wide_search *search, const struct wide_protocol *protocol,
                                    const void *context, struct wide_packets *packets, const size_t count)
{
    static const uint64_t counts_with_bit[] = {0xaaaaaaaaaaaaaaaa, 0xcccccccccccccccc, 0xf0f0f0f0f0f0f0f0,
                                               0xff00ff00ff00ff00, 0xffff0000ffff0000, 0xffffffff00000000};
    wide_vector forms[WIDE_ABREAST], next[WIDE_ABREAST], last[WIDE_ABREAST], hops[7][WIDE_ABREAST];
    WIDE_EACH (i, count) {
        struct wide_guesses guesses = protocol->guess(search->bytes + search->at + i * WIDE_SIZE, context);
        forms[i] = guesses.form;
        packets[i].code = guesses.code;
        next[i] = WIDE_OF(WIDE_PLACE) + (forms[i] & (WIDE_LENGTH | WIDE_RARE));
        hops[0][i] = wide_choose(wide_at_least(next[i], WIDE_SIZE), WIDE_OF(WIDE_PLACE), next[i]);
    }
    WIDE_EACH (bit, 6)
        WIDE_EACH (i, count)
            hops[bit + 1][i] = wide_pick(hops[bit][i], hops[bit][i]);
    WIDE_EACH (i, count) {
        packets[i].places = search->entry & (WIDE_SIZE - 1);
        last[i] = wide_pick(hops[6][i], search->entry);
        search->entry = wide_pick(wide_pick(next[i], hops[6][i]), search->entry);
    }
    WIDE_EACH (bit, 6)
        WIDE_EACH (i, count)
            packets[i].places = wide_choose(counts_with_bit[bit], wide_pick(hops[bit][i], packets[i].places),
                                            packets[i].places);
    uint64_t rare[WIDE_ABREAST], unusual[WIDE_ABREAST], any = 0;
    WIDE_EACH (i, count) {
        wide_vector in_order = wide_pick(forms[i], packets[i].places);
        uint64_t chain = ~wide_equal(packets[i].places, last[i]) << 1 | 1;
        packets[i].kept = chain & wide_has_none(in_order, WIDE_IGNORED | WIDE_RARE);
        rare[i] = wide_has_any(in_order, WIDE_RARE);
        any |= unusual[i] = chain & wide_has_any(in_order, WIDE_RARE | WIDE_DOUBTFUL);
    }
    if (UNLIKELY(any))
        WIDE_EACH (i, count)
            wide_stop_at_rare(search, protocol, context, &packets[i], search->at + i * WIDE_SIZE, unusual[i],
                              rare[i]);
}

/* Adds up to half a vector of steps to the planes, two bytes a step in each. */
WIDE_INLINE void wide_store_steps(struct wide_scan *scan, const struct wide_search *search, size_t count,
                                  wide_vector outcomes, wide_vector code, wide_vector places, uint8_t first)
{
    const uint8_t *bytes = search->bytes + search->at;
    wide_vector here = wide_load(bytes), after = wide_load_16(bytes + WIDE_SIZE);
    wide_vector twice = wide_pick(places, WIDE_OF(WIDE_HALF) + first);
    wide_store(scan->planes[0] + count, wide_choose(WIDE_ODD, wide_pick(code, twice),
                                                    wide_pick(outcomes, WIDE_OF(WIDE_HALF) + first)));
    WIDE_EACH (i, WIDE_ADDRESS_SIZE / 2)
        wide_store(scan->planes[1 + i] + count,
                   wide_pick_of_two(here, after, twice + (WIDE_OF(WIDE_PARITY) + (uint8_t)(1 + 2 * i))));
    _mm512_storeu_si512(search->offsets + count,
                        _mm512_add_epi16((__m512i)(twice & (WIDE_OF(WIDE_PARITY) - 1)),
                                         _mm512_set1_epi16((short)search->at)));
}

/* Pairs the packets into steps, and adds those to the planes. */
WIDE_INLINE void wide_add_steps(struct wide_scan *scan, struct wide_search *search,
                                const struct wide_protocol *protocol, struct wide_packets *packets,
                                const size_t count)
{
    wide_vector outcomes[WIDE_ABREAST], codes[WIDE_ABREAST];
    uint64_t shorts[WIDE_ABREAST], ends[WIDE_ABREAST];
    WIDE_EACH (i, count)
        packets[i].places = wide_gather_front(packets[i].kept, packets[i].places);
    WIDE_EACH (i, count)
        codes[i] = wide_pick(packets[i].code, packets[i].places);
    WIDE_EACH (i, count)
        shorts[i] = protocol->find_shorts(codes[i], &outcomes[i]);
    WIDE_EACH (i, count) {
        unsigned size = (unsigned)__builtin_popcountll(packets[i].kept);
        ends[i] = _bzhi_u64(step_ends(shorts[i], search->one_waits), size);
        search->one_waits = (size ? ends[i] >> (size - 1) % 64 : !search->one_waits) == 0;
        wide_vector waiting = wide_choose(ends[i], wide_repeat(STEP_NO_BITS), outcomes[i]);
        outcomes[i] = wide_pick_of_two(waiting, search->waiting, WIDE_OF(WIDE_PLACE_BEFORE));
        search->waiting = wide_pick_of_two(waiting, search->waiting, wide_repeat((uint8_t)(size - 1)));
        packets[i].places = wide_gather_front(ends[i], packets[i].places);
    }
    WIDE_EACH (i, count) {
        size_t size = (size_t)__builtin_popcountll(ends[i]);
        outcomes[i] = wide_gather_front(ends[i], outcomes[i]);
        wide_store_steps(scan, search, search->count, outcomes[i], packets[i].code, packets[i].places, 0);
        if (UNLIKELY(size > WIDE_SIZE / 2))
            wide_store_steps(scan, search, search->count + WIDE_SIZE / 2, outcomes[i], packets[i].code,
                             packets[i].places, WIDE_SIZE / 2);
        search->count += size;
        search->at += WIDE_SIZE;
    }
}

WIDE_INLINE void wide_search_on(struct wide_scan *scan, struct wide_search *search,
                                const struct wide_protocol *protocol, const void *context, const size_t count)
{
    struct wide_packets packets[WIDE_ABREAST];
    wide_follow_chains(search, protocol, context, packets, count);
    wide_add_steps(scan, search, protocol, packets, count);
}

/* Finds the steps from the window's place on, up to a rare packet or the end of a span, and moves past them.
 * In some traces a rare packet is never far, so it begins with a single vector. */
WIDE_INLINE void wide_find_steps(struct wide_scan *scan, const struct wide_protocol *protocol,
                                 const void *context, struct window *window, struct steps *steps)
{
    struct wide_search search = {
        .bytes = window->bytes,
        .at = window->at,
        .offsets = steps->offsets + steps->count,
        .waiting = wide_repeat((uint8_t)steps->bits),
        .one_waits = steps->bits != STEP_NO_BITS,
        .rare_at = SIZE_MAX,
    };
    size_t end = MIN(search.at + SCAN_SPAN, window->size - (WIDE_MARGIN - WIDE_SIZE));
    wide_search_on(scan, &search, protocol, context, 1);
    while (search.rare_at == SIZE_MAX && search.at + WIDE_ABREAST * (size_t)WIDE_SIZE <= end)
        wide_search_on(scan, &search, protocol, context, WIDE_ABREAST);
    scan->count = search.count;
    scan->met_rare = search.rare_at != SIZE_MAX;
    steps->bits = wide_first(search.waiting);
    window->at = scan->met_rare ? search.rare_at : search.at + wide_first(search.entry) % WIDE_SIZE;
}

#endif
