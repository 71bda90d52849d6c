/* A decoder turns one stream into batches, from one checkpoint to another. It reads the bytes
 * (decode/reader.h), has the protocol's front end parse them into steps, and has the walker take the runs. It
 * acts on the notes itself: it keeps the time, finds which thread is running, reports gaps, and cuts runs at
 * the edges of a time window.
 *
 * A checkpoint is the start of a segment, or the place just after a sync point. There the decoder's whole
 * state is plain bytes, and usually does not depend on where it began. So it can be saved, compared, and
 * resumed by another worker. */
#pragma once

#include "decode/reader.h"
#include "decode/time_window.h"
#include "decode/workspace.h"
#include "flow/walker.h"

/* Checkpoints are compared with memcmp. At a segment's start, `point.skip` is 0 and the rest is zeros. */
struct checkpoint {
    struct stream_point point;
    uint64_t bits;
    struct flow_context context;
    struct sync_period period;
    struct walker_state walker;
    _Alignas(8) uint8_t frontend[FRONTEND_STATE_SIZE];
};

enum decoder_result {
    DECODER_GOES_ON,
    DECODER_STOPPED, /* at its limit, or at the stream's end */
    DECODER_FAILED,  /* the workspace has the error */
};

struct decoder {
    struct walker walker;
    void *memory; /* the allocation in which the decoder lies */
    struct workspace *workspace;
    struct stream_range range; /* a copy, with the limit at which it will stop */
    /* Where parsing stands. The walker may still have steps to use up. */
    enum { DECODER_BETWEEN_SEGMENTS, DECODER_PARSING, DECODER_AT_CHECKPOINT } phase;
    struct stream_point next_segment;
    struct parse_request request;
    struct flow_context context;
    struct sync_period period;
    const struct window_edge *edge; /* the next one, if it lies in this period */

    /* What must be done before the walker's next step, in this order. */
    unsigned event_count;
    struct flow_event events[4];
    uint32_t rest_of_run; /* where the path goes on after a gap or an edge, or 0 */
    bool must_begin_period, must_find_thread;
    bool is_restarting; /* the thread must be found because tracing starts again */
    const uint64_t
        *translated_to; /* if the graph is relative, the steps after this note are not translated yet */

    size_t frontend_used; /* the rest of its state has never been other than zeros */
    _Alignas(8) uint8_t frontend[FRONTEND_STATE_SIZE];
    struct reader reader;
    struct steps steps;
};

/* The decoder belongs to the workspace, which frees it. */
struct decoder *decoder_open(struct workspace *workspace);

/* Begins at a checkpoint, and will stop at the first one at or after `limit`. */
bool decoder_resume(struct decoder *decoder, const struct stream_range *range,
                    const struct checkpoint *checkpoint, uint64_t limit);

/* Begins at the first checkpoint from `start` until before `limit`, knowing nothing of what came before it,
 * and will stop at the first one after those. It stops at once if there is none. */
enum decoder_result decoder_begin_within(struct decoder *decoder, const struct stream_range *range,
                                         uint64_t start, uint64_t limit);

/* Fills a batch with the runs that the walker has collected as a lane, and up to `max_runs` more. When the
 * decoder stops, the batch is empty. */
enum decoder_result decoder_next(struct decoder *decoder, struct flow_batch *batch, size_t max_runs);

/* Makes a batch an empty one, in the context that the decoder has now. */
void decoder_start_batch(struct decoder *decoder, struct flow_batch *batch);

/* These two mean something only where the decoder has stopped, or has just begun. */
struct stream_point decoder_point(const struct decoder *decoder);
void decoder_save(const struct decoder *decoder, struct checkpoint *checkpoint);

/* Whether it has entered a segment, and so has a context and a place in a graph. */
static inline bool decoder_has_begun(const struct decoder *decoder)
{
    return decoder->walker.code.graph;
}

/* Leaves the graph, so that it need not be put back when the graph is emptied. */
static inline void decoder_stop(struct decoder *decoder)
{
    decoder->walker.code.graph = NULL;
}

/* While this holds, no other decoder of the workspace may go on, because it could empty the graph. */
static inline bool decoder_is_inside_run(const struct decoder *decoder)
{
    return decoder->rest_of_run;
}

static inline bool decoder_is_in_window(const struct decoder *decoder)
{
    return !decoder->range.has_window || decoder->period.edges_passed % 2;
}

static inline bool decoder_is_selected(const struct decoder *decoder)
{
    return decoder->context.is_thread_selected && decoder_is_in_window(decoder);
}

static inline bool decoder_must_translate(const struct decoder *decoder)
{
    return decoder->walker.code.translator &&
           (!decoder->translated_to || decoder->walker.step > decoder->translated_to);
}

/* Whether the loop of flow/lanes.h may move the walker by itself, as far as the next note. */
static inline bool decoder_can_be_lane(const struct decoder *decoder)
{
    return decoder_has_begun(decoder) && !decoder->edge && !decoder->event_count && !decoder->rest_of_run &&
           !decoder->must_find_thread && !decoder_must_translate(decoder) &&
           !walker_is_at_note(&decoder->walker);
}
