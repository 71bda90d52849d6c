#include "decode/schedule.h"

#include "base/workers.h"

bool schedule_open(struct schedule *schedule, const struct capture *capture,
                   const struct decode_options *options, uint64_t usual_piece_size, unsigned depth,
                   struct gap_log *gaps, struct error *error)
{
    *schedule = (struct schedule){
        .piece_size = options->piece_size ? options->piece_size : usual_piece_size,
        .gaps = gaps,
        .progress = options->progress,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .error = error,
    };
    if (!find_stream_ranges(capture, options, &schedule->ranges, error))
        return false;
    uint64_t piece_count = 0, jobs = options->jobs ? options->jobs : workers_available();
    VEC_EACH (range, &schedule->ranges) {
        piece_count += (stream_range_end(range) - range->start) / schedule->piece_size + 1;
        schedule->total_size += stream_range_end(range) - range->start;
    }
    schedule->worker_count = (unsigned)MAX(MIN(MIN(jobs, MAX_WORKERS), piece_count), 1);
    schedule->next_start = schedule->ranges.count ? schedule->ranges.items[0].start : 0;
    schedule->slots = calloc((size_t)schedule->worker_count * depth, sizeof *schedule->slots);
    schedule->slot_count = schedule->slots ? (size_t)schedule->worker_count * depth : 0;
    return schedule->slots || FAIL_MEMORY(error);
}

void schedule_close(struct schedule *schedule)
{
    progress_report(&schedule->progress, schedule->total_size, schedule->total_size);
    for (size_t i = 0; i < schedule->slot_count; i++) {
        gap_log_free(&schedule->slots[i].gaps);
        buffer_free(&schedule->slots[i].output);
    }
    free(schedule->slots);
    VEC_FREE(&schedule->ranges);
}

static struct piece *cut_piece(struct schedule *schedule)
{
    const struct stream_range *range = &schedule->ranges.items[schedule->next_range];
    struct piece *piece = &schedule->slots[schedule->taken % schedule->slot_count];
    bool is_last = stream_range_end(range) - schedule->next_start <= schedule->piece_size;
    piece->number = schedule->taken++;
    piece->stream = range->stream;
    piece->start = schedule->next_start;
    piece->limit = is_last ? range->limit : piece->start + schedule->piece_size;
    piece->is_settled = piece->start == range->start;
    piece->has_result = piece->is_finished = false;
    piece->gaps.keep_limit = schedule->gaps->keep_limit;
    schedule->next_range += is_last;
    schedule->next_start =
        is_last && schedule->next_range < schedule->ranges.count ? range[1].start : piece->limit;
    return piece;
}

struct piece *schedule_take(struct schedule *schedule, const struct stream *busy_with)
{
    struct piece *piece = NULL;
    pthread_mutex_lock(&schedule->lock);
    while (!piece && !schedule->has_failed && schedule->next_range < schedule->ranges.count) {
        bool has_room = schedule->taken - schedule->joined < schedule->slot_count;
        if (busy_with && (!has_room || busy_with != schedule->ranges.items[schedule->next_range].stream))
            break;
        if (has_room)
            piece = cut_piece(schedule);
        else
            pthread_cond_wait(&schedule->changed, &schedule->lock);
    }
    pthread_mutex_unlock(&schedule->lock);
    return piece;
}

bool schedule_begin(struct schedule *schedule, struct piece *piece, struct decoder *decoder,
                    const struct joiner *joiner)
{
    enum decoder_result result = decoder_begin_within(decoder, piece->stream, piece->start, piece->limit);
    if (result == DECODER_GOES_ON) {
        decoder_save(decoder, &piece->first);
        return piece->has_result = true;
    }
    /* The first piece of a time window has no truth before it, so it begins at the next seam however far. */
    if (result == DECODER_STOPPED && piece->is_settled) {
        result = decoder_begin_within(decoder, piece->stream, piece->start, UINT64_MAX);
        decoder_save(decoder, &piece->last);
    }
    if (result == DECODER_FAILED)
        schedule_fail(schedule, &decoder->engine->error);
    schedule_finish(schedule, piece, joiner);
    return false;
}

bool schedule_is_turn(struct schedule *schedule, const struct piece *piece, bool waits)
{
    pthread_mutex_lock(&schedule->lock);
    while (waits && schedule->joined != piece->number && !schedule->has_failed)
        pthread_cond_wait(&schedule->changed, &schedule->lock);
    bool is_turn = schedule->joined == piece->number;
    pthread_mutex_unlock(&schedule->lock);
    return is_turn;
}

bool schedule_settle(struct schedule *schedule, struct piece *piece, const struct joiner *joiner)
{
    struct seam *truth = &schedule->truth;
    if (piece->is_settled || !piece->has_result)
        return true;
    /* The piece may have missed a seam whose sync point began long before its start. */
    if (truth->place.position < piece->first.place.position &&
        !joiner->decode(joiner->worker, piece->stream, truth, piece->first.place.position))
        return false;
    piece->is_settled = memcmp(truth, &piece->first, sizeof *truth) == 0;
    return true;
}

static bool join(struct schedule *schedule, struct piece *piece, const struct joiner *joiner)
{
    struct seam *truth = &schedule->truth;
    if (!schedule_settle(schedule, piece, joiner))
        return false;
    if (piece->is_settled) {
        *truth = piece->last;
        return joiner->keep(joiner->worker, piece) &&
               (gap_log_append(schedule->gaps, &piece->gaps) || FAIL_MEMORY(&joiner->engine->error));
    }
    return (!piece->has_result || joiner->discard(joiner->worker, piece)) &&
           (truth->place.position >= piece->limit ||
            joiner->decode(joiner->worker, piece->stream, truth, piece->limit));
}

void schedule_finish(struct schedule *schedule, struct piece *piece, const struct joiner *joiner)
{
    pthread_mutex_lock(&schedule->lock);
    piece->is_finished = true;
    while (!schedule->is_joining && !schedule->has_failed && schedule->joined < schedule->taken) {
        struct piece *oldest = &schedule->slots[schedule->joined % schedule->slot_count];
        if (!oldest->is_finished)
            break;
        schedule->is_joining = true;
        pthread_mutex_unlock(&schedule->lock);
        if (!join(schedule, oldest, joiner))
            schedule_fail(schedule, &joiner->engine->error);
        schedule->joined_size += MIN(oldest->limit, stream_size(oldest->stream)) - oldest->start;
        progress_report(&schedule->progress, schedule->joined_size, schedule->total_size);
        gap_log_free(&oldest->gaps);
        oldest->output.size = 0;
        pthread_mutex_lock(&schedule->lock);
        schedule->is_joining = false;
        schedule->joined++;
        pthread_cond_broadcast(&schedule->changed);
    }
    pthread_mutex_unlock(&schedule->lock);
}

void schedule_fail(struct schedule *schedule, const struct error *error)
{
    pthread_mutex_lock(&schedule->lock);
    if (!schedule->has_failed)
        *schedule->error = *error;
    schedule->has_failed = true;
    pthread_cond_broadcast(&schedule->changed);
    pthread_mutex_unlock(&schedule->lock);
}
