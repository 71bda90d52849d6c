/* The gaps of a decode: all of them counted, by cause and binary, and the first ones kept. */
#pragma once

#include "capture/stream.h"

struct gap {
    const struct stream *stream;
    uint64_t offset;     /* in the file, of the packet at which it showed */
    uint64_t address;    /* where execution was, if `has_address` */
    struct image *image; /* that is mapped there, or NULL */
    enum gap_cause cause;
    bool has_address;
};

struct gap_log {
    size_t keep_limit;
    VEC(struct gap) kept;
    uint64_t total, by_cause[GAP_CAUSE_COUNT];
    struct map missing_by_image; /* GAP_NO_CODE by image id; 0 where nothing is mapped */
};

/* These fail only for want of memory. */
bool gap_log_add(struct gap_log *log, const struct gap *gap);
bool gap_log_append(struct gap_log *log, const struct gap_log *later);

/* Empties the log; it can be used again. */
void gap_log_free(struct gap_log *log);
