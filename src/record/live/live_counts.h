/* Decodes a recording while it goes on, and keeps only its counts (`record --counts`).
 *
 * It taps the recorder's writer, and cuts what comes into parts (parts.h). Another thread counts each part as
 * any capture is counted, adds it to the sum, and replaces the counts file. At most two parts exist at a
 * time. If one has grown too large while the other is still being counted, it is dropped and becomes a gap.
 * The emulator waits instead, as it loses nothing by that. */
#pragma once

#include "counts/count_set.h"
#include "record/live/held_files.h"
#include "record/live/parts.h"
#include "record/recording.h"

#include <pthread.h>

/* The caller sets the first three fields, and zeroes the rest. It must not move once it is open. */
struct live_counts {
    const char *path;
    uint64_t period;    /* the longest time between two parts, in nanoseconds; 0 for the default */
    uint64_t part_size; /* in bytes; 0 for the default */

    struct perf_tap tap; /* for the recorder's writer */
    struct part_cutter cutter;
    uint64_t next_save_time;
    uint64_t dropped_parts, dropped_size;
    uint64_t unsaved_drops; /* that the thread has not been told of */
    pthread_t thread;
    bool is_counting;

    /* While `is_counting`, these belong to the thread. */
    struct buffer part;
    uint64_t lost_parts; /* that are not yet among the gaps */
    bool must_save, has_failed;
    struct held_files files;
    struct count_set set;
    struct buffer warnings;
    struct error error;
};

/* Checks that the file can be written. The counts must be closed even if this fails. */
bool live_counts_open(struct live_counts *counts, bool is_emulated, struct error *error);
void live_counts_close(struct live_counts *counts);

/* Once the writer is finished: adds what the user should know, unless the warnings say so already. */
void live_counts_add_warnings(const struct live_counts *counts, struct buffer *warnings);
