/* A front end reads one protocol's packets and writes steps (flow/steps.h). It knows nothing of the program's
 * code.
 *
 * The decoder hands it a window of bytes at a time, and keeps its state between calls. A trace can be read
 * only from a sync point, a pattern of bytes (Intel's PSB, Arm's A-sync) after which the trace unit repeats
 * its whole state. The helpers here find such patterns, at the start and after damage. */
#pragma once

#include "base/buffer.h"
#include "base/simd.h"
#include "flow/rules.h"
#include "flow/space_id.h"

enum {
    WINDOW_LOOKAHEAD = 1024,
    WINDOW_HISTORY = 16, /* bytes that are kept before the next one, back to where reading began */
    /* A front end's state is plain bytes with no pointers, and starts as zeros. Checkpoints are compared with
     * memcmp, so just after a sync point it should depend on as little as possible of what came before. */
    FRONTEND_STATE_SIZE = 8448,
};

/* The coarse clock is enough to tell which thread ran. The fine one adds cycle counts. */
enum clock_use { CLOCK_UNUSED, CLOCK_COARSE, CLOCK_FINE };

/* Some consecutive bytes of one stream. */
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
    /* If `quiet_until` is set, the same thread runs between these ticks of the coarse clock. A front end may
     * leave out the times in between, provided that it returns after the first time outside. */
    uint64_t quiet_from, quiet_until;
    unsigned space_parts; /* those by which the code is chosen (flow/space_id.h) */
    bool wants_messages, wants_interruptions, wants_power, wants_restarts;
    bool has_next_segment;  /* the stream goes on after this one */
    bool is_unfinished;     /* the window ends only because no more has come yet; see `parse_messages` */
    bool wants_cycles;      /* only with SIMD_PORTABLE, since the vector parsers skip them */
    size_t checkpoint_from; /* stop at the first checkpoint at or after this index */
};

/* Guests are marked among the messages even if their code is the host's. */
static inline unsigned request_space_parts(const struct parse_request *request)
{
    return request->space_parts | (request->wants_messages ? SPACE_GUEST : 0);
}

/* Sets the parts that the request has no use for to 0. */
static inline struct space_id request_space_id(const struct parse_request *request, struct space_id id)
{
    unsigned parts = request_space_parts(request);
    return (struct space_id){parts & SPACE_PROCESS ? id.process : 0, parts & SPACE_MACHINE ? id.machine : 0,
                             parts & SPACE_GUEST && id.is_guest};
}

/* A VMID as a space_id has it. VMID 0 is no guest, so it counts as none unless images may name it. */
static inline uint64_t request_vmid(const struct parse_request *request, uint64_t vmid)
{
    return vmid || (request->space_parts & SPACE_MACHINE) ? vmid + 1 : 0;
}

/* A packet as text. */
struct packet_text {
    size_t at;
    const char *kind;
    struct buffer payload;
};

struct messages;

struct frontend {
    size_t state_size; /* that `parse` or `parse_messages` uses */
    void (*get_rules)(const void *config, struct flow_rules *rules, enum isa *first_isa);

    /* Reads until the window's limit, a full array of steps or a checkpoint. It returns true for a
     * checkpoint: the place after a sync point at which a decoder that began there knows as much as an
     * earlier one. */
    bool (*parse)(void *state, const struct parse_request *request, struct window *window,
                  struct steps *steps);

    /* A source that traces no instructions has this in place of the two above (flow/messages.h). It reads
     * until the window's limit or a full array. In an unfinished window, it stops before a packet whose
     * meaning may depend on bytes that are yet to come. */
    void (*parse_messages)(void *state, const struct parse_request *request, struct window *window,
                           struct messages *messages);

    /* Describes the next packet, or returns false at the window's limit. Its state is not that of `parse`. */
    bool (*describe)(void *state, const struct parse_request *request, struct window *window,
                     struct packet_text *text);
};

struct sync_pattern {
    const uint8_t *bytes;
    size_t size; /* at most WINDOW_HISTORY */
};

/* Where a pattern starts that holds the byte at `index`, or SIZE_MAX. */
size_t sync_pattern_over(struct sync_pattern pattern, const struct window *window, size_t index);

/* Moves on from a packet at `start` that is bad, or that the end of the data cuts off. A damaged packet
 * before it may have swallowed the start of a sync pattern, so this can also move back. */
void window_leave_damage(struct window *window, size_t start, bool is_cut, struct sync_pattern pattern);

/* Whether to stop at a checkpoint here. A place inside a sync pattern cannot be one, because a decoder that
 * began there could not move back to the pattern's start. */
static inline bool window_can_stop(const struct window *window, const struct parse_request *request,
                                   struct sync_pattern pattern)
{
    return window->at >= request->checkpoint_from &&
           sync_pattern_over(pattern, window, window->at) >= window->at;
}

struct sync_search {
    bool is_reported; /* the bytes being skipped already belong to a gap */
};

/* Moves to the next sync pattern and returns true, or to the window's limit. Skipping anything but padding is
 * a gap, which is added to `steps` if they are given. */
bool sync_search_find(struct sync_search *search, const struct parse_request *request, struct window *window,
                      struct sync_pattern pattern, struct steps *steps);
