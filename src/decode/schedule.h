/* Cuts streams into pieces at fixed positions, hands them to workers, and joins them in order.
 *
 * A worker begins a piece on a guess: that its first seam needs nothing from before. At the join, the guess
 * is compared with where the decode so far really ended. If they differ, the piece is discarded and decoded
 * again from the truth, so the result never depends on the cuts. */
#pragma once

#include "decode/time_window.h"

struct piece {
    uint64_t number;
    const struct stream *stream;
    uint64_t start, limit;
    bool is_settled; /* its first seam is known to be the truth */
    bool has_result; /* it was decoded, from `first` to `last` */
    bool is_finished;
    struct gap_log gaps;
    struct buffer output;
    struct seam first, last;
};

/* What a worker does at a join. Each leaves its error in the worker's engine. */
struct joiner {
    struct engine *engine;
    void *worker;
    bool (*keep)(void *worker, struct piece *piece);
    bool (*discard)(void *worker, struct piece *piece);
    /* Decodes from the seam, which it moves on, straight into the result. */
    bool (*decode)(void *worker, const struct stream *stream, struct seam *seam, uint64_t limit);
};

struct schedule {
    stream_ranges ranges;
    uint64_t piece_size;
    unsigned worker_count;
    struct gap_log *gaps; /* of what is joined; for the worker whose turn it is */
    struct seam truth;    /* likewise */
    struct progress progress;
    uint64_t joined_size, total_size;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    size_t next_range;
    uint64_t next_start;
    uint64_t taken, joined;
    bool is_joining;
    atomic_bool has_failed;
    struct error *error;
    size_t slot_count;
    struct piece *slots;
};

/* `depth` is how many pieces there may be, for each worker, between being taken and being joined. */
bool schedule_open(struct schedule *schedule, const struct capture *capture,
                   const struct decode_options *options, uint64_t usual_piece_size, unsigned depth,
                   struct gap_log *gaps, struct error *error);
void schedule_close(struct schedule *schedule);

/* The next piece, or NULL at the end. A worker that is busy with pieces of a stream names that stream: it
 * then gets only more of the same, and does not wait. */
struct piece *schedule_take(struct schedule *schedule, const struct stream *busy_with);

/* Begins a piece. One that has no seam is finished at once, as one that fails. Returns whether to decode it.
 */
bool schedule_begin(struct schedule *schedule, struct piece *piece, struct decoder *decoder,
                    const struct joiner *joiner);

/* Whether all before the piece is joined. */
bool schedule_is_turn(struct schedule *schedule, const struct piece *piece, bool waits);

/* In a piece's turn, checks its first seam and sets `is_settled` if that fits. */
bool schedule_settle(struct schedule *schedule, struct piece *piece, const struct joiner *joiner);

/* Hands a piece back, and joins as many as are ready. */
void schedule_finish(struct schedule *schedule, struct piece *piece, const struct joiner *joiner);

/* Ends the work of all workers. The first error is kept. */
void schedule_fail(struct schedule *schedule, const struct error *error);
