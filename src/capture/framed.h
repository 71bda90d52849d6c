/* Files of CoreSight formatter frames. */
#pragma once

#include "capture/capture.h"

enum { FIRST_TRACE_ID = 0x01, LAST_TRACE_ID = 0x6f };

struct trace_ids {
    uint64_t words[2];
};

static inline void trace_ids_add(struct trace_ids *ids, unsigned id)
{
    ids->words[id >> 6 & 1] |= BIT(id & 63);
}

static inline bool trace_ids_has(const struct trace_ids *ids, unsigned id)
{
    return ids->words[id >> 6 & 1] >> (id & 63) & 1;
}

/* Adds the IDs that the frames in a range of the file switch to. */
bool framed_find_ids(const struct file *file, uint64_t offset, uint64_t size, struct trace_ids *ids,
                     struct error *error);

/* A dump from a trace port has sync words among its frames, and starts anywhere. Returns a temporary file of
 * its whole frames, or the dump itself if it has no such words. A DSTREAM probe also ends each block with 8
 * bytes. */
const struct file *framed_without_syncs(struct capture *capture, const struct file *dump, bool is_dstream,
                                        struct error *error);
