#include "emulate/stream.h"

#include "proto/coresight/frames.h"

bool emulated_stream_open(struct emulated_stream *stream)
{
    stream->encoder = unit_new_encoder(&stream->setup->unit);
    if (!stream->encoder)
        return false;
    stream->encoder->thread = (uint32_t)stream->origin.tid;
    stream->is_fine_grained = stream->encoder->ops->wants_every_instruction || stream->setup->has_filter ||
                              stream->setup->disturbances.interrupt_period ||
                              stream->setup->disturbances.overflow_period;
    perf_record_trace_start(stream->setup->output.writer, &stream->origin);
    return true;
}

void emulated_stream_free(struct emulated_stream *stream)
{
    encoder_free(stream->encoder);
    stream->encoder = NULL;
    thread_buffers_free(&stream->buffers);
    VEC_FREE(&stream->timer.calls);
}

void emulated_stream_stop(struct emulated_stream *stream, enum exception_cause cause,
                          struct isa_address resume)
{
    struct encoder *encoder = stream->encoder;
    if (!encoder->is_tracing)
        return;
    encoder->time = MAX(encoder->time, stream->origin.time - 1);
    encoder_exception(encoder, &(struct encoder_exception){cause, resume, stream->previous, NULL});
}

void emulated_stream_stop_after(struct emulated_stream *stream, const struct encoder_step *branch)
{
    stream->instructions++;
    stream->origin.time++;
    stream->previous = branch->at.address;
    emulated_stream_stop(stream, CAUSE_BAD_TARGET, branch->next);
}

void emulated_stream_start(struct emulated_stream *stream, struct isa_address at)
{
    struct encoder *encoder = stream->encoder;
    uint64_t period = stream->setup->disturbances.overflow_period;
    if (encoder->is_tracing || (encoder->has_overflowed && period && stream->instructions % period))
        return;
    encoder->time = stream->origin.time;
    encoder_start(encoder, at);
}

/* Only a branch that is taken can stop tracing by itself. Where the flow just runs on out of the filter's
 * range, an interrupt marks the place. */
static void leave_filter(struct emulated_stream *stream, const struct encoder_step *step)
{
    if (insn_is(step->insn.kind, INSNS_BRANCH) && step->next.address != step->at.address + step->insn.size &&
        stream->encoder->is_tracing) {
        emulated_stream_count(stream, step);
        encoder_leave(stream->encoder, step);
    } else {
        emulated_stream_encode(stream, step);
        emulated_stream_stop(stream, CAUSE_INTERRUPT, step->next);
    }
}

void emulated_stream_step_slowly(struct emulated_stream *stream, const struct encoder_step *step,
                                 bool is_excluded, bool next_is_excluded)
{
    if (is_excluded) {
        stream->origin.time++;
        return;
    }
    const struct disturbances *disturbances = &stream->setup->disturbances;
    if (disturbances->interrupt_period && (stream->instructions + 1) % disturbances->interrupt_period == 0)
        emulated_stream_stop(stream, CAUSE_INTERRUPT, step->at);
    emulated_stream_start(stream, step->at);
    if (next_is_excluded) {
        leave_filter(stream, step);
        return;
    }
    bool is_shown = emulated_stream_encode(stream, step);
    uint64_t period = disturbances->overflow_period;
    if (is_shown && period && stream->instructions % period >= period - period / 4)
        encoder_overflow(stream->encoder);
}

void emulated_stream_run_slowly(struct emulated_stream *stream, const struct emulated_block *block,
                                unsigned count)
{
    if (block->is_excluded) {
        stream->origin.time += count;
        return;
    }
    for (unsigned i = 0; i < count; i++) {
        struct encoder_step step = emulated_block_step(block, i);
        emulated_stream_step_slowly(stream, &step, block->insns[i].is_excluded,
                                    block->insns[i + 1].is_excluded);
    }
}

bool emulated_stream_write(struct emulated_stream *stream)
{
    struct encoder *encoder = stream->encoder;
    AUTO(buffer_free) struct buffer frames = {0};
    const struct buffer *bytes = stream->setup->unit.source.protocol->can_be_framed ? &frames : &encoder->out;
    encoder_flush(encoder);
    if (stream->setup->unit.source.protocol->can_be_framed) {
        struct frame_packer packer = {0};
        frames_pack(&packer, stream->setup->unit.source.trace_id, encoder->out.bytes, encoder->out.size,
                    &frames);
        frames_finish(&packer, &frames);
        if (frames.size)
            frames_add_padding(&frames);
    }
    if (encoder->out.failed || frames.failed)
        return false;
    if (!bytes->size)
        return true;
    struct perf_origin origin = stream->origin;
    origin.time = encoder->time;
    bool is_added = trace_output_add(&stream->setup->output, &stream->buffers, &origin, bytes);
    encoder_clear_output(encoder);
    encoder_request_sync(encoder);
    return is_added;
}

bool emulated_stream_take_snapshot(struct emulated_stream *stream, struct isa_address next)
{
    bool was_tracing = stream->encoder->is_tracing;
    emulated_stream_stop(stream, CAUSE_INTERRUPT, next);
    if (!emulated_stream_write(stream))
        return false;
    trace_output_save(&stream->setup->output, &stream->buffers);
    if (was_tracing)
        emulated_stream_start(stream, next);
    return true;
}
