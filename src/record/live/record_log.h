/* The records that a recording must remember if it is decoded in parts (parts.h). Each part needs the whole
 * history of the processes that ran in it: a service maps its code once, and runs it for months.
 *
 * So every part repeats the log, and the log forgets what no later trace can need: processes that have ended,
 * and records that a later one of the same kind replaces. Its size then depends on what is alive, and not on
 * the length of the recording. */
#pragma once

#include "capture/perf/file.h"

struct logged_record {
    struct perf_record fields; /* its body is not kept */
    size_t at, size;           /* in the log's bytes */
    uint64_t part;             /* the number of the part during which it came */
    bool is_dropped;
};

struct record_log {
    struct buffer bytes; /* `failed` is set if memory ran out */
    VEC(struct logged_record) records;
};

/* `bytes` is the whole record. */
void record_log_add(struct record_log *log, const struct perf_record *fields, struct cursor bytes,
                    uint64_t part);

/* Forgets what is of no use for the trace of `part` and later ones. */
void record_log_forget_before(struct record_log *log, uint64_t part);

/* Removes the records that are marked as dropped. */
void record_log_compact(struct record_log *log);
void record_log_free(struct record_log *log);

/* Returns a word of a record's body. */
static inline uint64_t logged_word(const struct record_log *log, const struct logged_record *record,
                                   size_t index)
{
    size_t at = RECORD_HEADER_SIZE + index * sizeof(uint64_t);
    return at + sizeof(uint64_t) <= record->size ? load64(log->bytes.bytes + record->at + at) : 0;
}
