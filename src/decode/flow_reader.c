#include "decode/flow_reader.h"

#include "decode/time_window.h"

struct turn_taker {
    struct stream_range range;
    struct decoder *decoder;
    uint64_t time; /* of what it will yield next */
    uint64_t reported_position;
    bool has_begun, has_ended;
};

struct flow_reader {
    struct engine engine;
    enum flow_order order;
    struct gap_log *gaps;
    bool has_failed;
    VEC(struct turn_taker) takers;
    struct turn_taker *current;
    uint64_t turn_ends; /* the earliest time of the others */
    uint64_t now;
    struct progress progress;
    uint64_t done_size, total_size;
    struct flow_context after;
    struct flow_batch batch;
};

static bool begin(struct flow_reader *reader, struct turn_taker *taker)
{
    /* One after the other, streams need only one decoder. */
    if (reader->order == FLOW_BY_STREAM && taker > reader->takers.items) {
        taker->decoder = taker[-1].decoder;
        taker[-1].decoder = NULL;
    } else if (!(taker->decoder = decoder_open(&reader->engine))) {
        return false;
    }
    enum decoder_result result =
        decoder_begin_within(taker->decoder, taker->range.stream, taker->range.start, taker->range.limit);
    taker->has_begun = true;
    taker->has_ended = result != DECODER_GOES_ON;
    return result != DECODER_FAILED;
}

struct flow_reader *flow_reader_open(const struct capture *capture, const struct decode_options *options,
                                     struct detail detail, enum flow_order order, struct gap_log *gaps,
                                     struct error *error)
{
    stream_ranges ranges = {0};
    struct flow_reader *reader = calloc(1, sizeof *reader);
    bool ok = reader ? find_stream_ranges(capture, options, &ranges, error) : FAIL_MEMORY(error);
    VEC_EACH (range, &ranges)
        ok = ok && (VEC_PUSH(&reader->takers, (struct turn_taker){.range = *range}) || FAIL_MEMORY(error));
    VEC_FREE(&ranges);
    if (!ok) {
        flow_reader_close(reader);
        return NULL;
    }
    detail.time |= order == FLOW_BY_TIME && reader->takers.count > 1;
    reader->engine = engine_make(capture, options, detail);
    reader->order = order;
    reader->gaps = gaps;
    reader->progress = options->progress;
    VEC_EACH (taker, &reader->takers) {
        taker->reported_position = taker->range.start;
        reader->total_size += stream_range_end(&taker->range) - taker->range.start;
    }
    return reader;
}

void flow_reader_close(struct flow_reader *reader)
{
    if (!reader)
        return;
    if (reader->done_size < reader->total_size)
        progress_report(&reader->progress, reader->total_size, reader->total_size);
    VEC_FREE(&reader->takers);
    engine_free(&reader->engine);
    free(reader);
}

/* Gives the turn to the stream that is furthest behind. */
static bool pass_turn(struct flow_reader *reader)
{
    reader->current = NULL;
    reader->turn_ends = UINT64_MAX;
    VEC_EACH (taker, &reader->takers) {
        if (taker->has_ended)
            continue;
        if (!reader->current || taker->time < reader->current->time) {
            reader->turn_ends = reader->current ? reader->current->time : UINT64_MAX;
            reader->current = taker;
        } else {
            reader->turn_ends = MIN(reader->turn_ends, taker->time);
        }
    }
    if (reader->order == FLOW_BY_STREAM)
        reader->turn_ends = UINT64_MAX;
    return !reader->current || reader->current->has_begun || begin(reader, reader->current);
}

static void keep_time_rising(struct flow_reader *reader)
{
    struct flow_batch *batch = &reader->batch;
    reader->after = *batch->after;
    batch->after = &reader->after;
    if (batch->count)
        reader->now = MAX(reader->now, batch->context.time);
    batch->context.time = MAX(reader->now, batch->context.time);
    reader->after.time = MAX(reader->now, reader->after.time);
}

static void announce_turn(struct flow_reader *reader)
{
    decoder_start_batch(reader->current->decoder, &reader->batch);
    reader->batch.event.kind = FLOW_STREAM;
}

static void report_progress(struct flow_reader *reader, struct turn_taker *taker)
{
    /* The reader runs ahead of the batches, so a range's last byte counts only at its end. */
    uint64_t end = stream_range_end(&taker->range);
    uint64_t position = taker->has_ended ? end : MIN(taker->decoder->reader.next, MAX(end, 1) - 1);
    if (position <= taker->reported_position)
        return;
    reader->done_size += position - taker->reported_position;
    taker->reported_position = position;
    progress_report(&reader->progress, reader->done_size, reader->total_size);
}

/* False if there is no batch this time. */
static bool read_batch(struct flow_reader *reader)
{
    struct turn_taker *taker = reader->current;
    struct flow_batch *batch = &reader->batch;
    enum decoder_result result = decoder_next(taker->decoder, batch, FLOW_BATCH_RUNS);
    reader->has_failed = result == DECODER_FAILED ||
                         (batch->event.kind == FLOW_GAP && !gap_log_add(reader->gaps, &batch->event.gap) &&
                          !FAIL_MEMORY(&reader->engine.error));
    taker->has_ended = result != DECODER_GOES_ON;
    report_progress(reader, taker);
    if (reader->order == FLOW_BY_TIME)
        taker->time = MAX(taker->time, batch->after->time);
    return !taker->has_ended && !reader->has_failed;
}

static bool turn_is_over(const struct flow_reader *reader)
{
    const struct turn_taker *taker = reader->current;
    return !taker || taker->has_ended || (taker->time > reader->turn_ends && !taker->decoder->after_gap);
}

const struct flow_batch *flow_reader_next(struct flow_reader *reader)
{
    for (bool has_batch = false; !has_batch;) {
        if (reader->has_failed)
            return NULL;
        if (!turn_is_over(reader)) {
            has_batch = read_batch(reader);
            continue;
        }
        reader->has_failed = !pass_turn(reader);
        if (reader->has_failed || !reader->current)
            return NULL;
        /* At a stream's very start, the decoder says so itself. */
        has_batch = !reader->current->has_ended &&
                    (reader->current->decoder->walker.graph || reader->current->range.start);
        if (has_batch)
            announce_turn(reader);
    }
    if (reader->order == FLOW_BY_TIME)
        keep_time_rising(reader);
    return &reader->batch;
}

bool flow_reader_succeeded(const struct flow_reader *reader, struct error *error)
{
    if (reader->has_failed)
        *error = reader->engine.error;
    return !reader->has_failed && images_are_unchanged(&reader->engine.capture->images, error);
}
