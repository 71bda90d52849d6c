/* A front end reads one protocol's packets and writes steps. */
#pragma once

#include "base/buffer.h"
#include "base/simd.h"
#include "flow/rules.h"
#include "flow/steps.h"

enum {
    WINDOW_LOOKAHEAD = 1024,
    /* A front end's state is plain bytes with no pointers. It starts as zeros, and at a seam it must depend
     * on as little as possible of what came before: seams are compared with memcmp. */
    FRONTEND_STATE_SIZE = 8448,
};

enum clock_use { CLOCK_UNUSED, CLOCK_COARSE, CLOCK_FINE };

/* A stretch of one stream's bytes. */
struct window {
    const uint8_t *bytes;
    size_t at;    /* the next byte to read */
    size_t limit; /* no packet is begun here or later. WINDOW_LOOKAHEAD bytes follow, unless the data ends */
    size_t size;
};

struct parse_request {
    const void *config; /* the protocol's own */
    enum simd simd;
    enum clock_use clock;
    /* If `quiet_until` is set, a coarse clock matters only outside these ticks. A front end may then leave
     * out the times inside, provided that it ends the batch after one outside. */
    uint64_t quiet_from, quiet_until;
    bool wants_remarks; /* the notes that do not steer decoding */
    size_t seam_from;   /* stop at the first seam at or after this index */
};

/* A packet as text. */
struct packet_text {
    size_t at;
    const char *kind;
    struct buffer payload;
};

struct frontend {
    void (*get_rules)(const void *config, struct flow_rules *rules, enum isa *first_isa);

    /* Reads until the window's limit, a full batch or a seam, and returns true for a seam: the place after a
     * sync point from which a decoder that began at that sync point knows as much as one that began earlier.
     */
    bool (*parse)(void *state, const struct parse_request *request, struct window *window,
                  struct steps *steps);

    /* Describes the next packet; false at the window's limit. It uses a state of its own. */
    bool (*describe)(void *state, const struct parse_request *request, struct window *window,
                     struct packet_text *text);
};

struct sync_search {
    bool is_reported; /* the bytes being skipped already belong to a gap */
};

/* Moves to the next sync pattern and returns true, or to the window's limit. Skipping anything but padding is
 * a gap, which is added to `steps` if they are given. */
bool sync_search_find(struct sync_search *search, const struct parse_request *request, struct window *window,
                      const uint8_t *pattern, size_t length, struct steps *steps);
