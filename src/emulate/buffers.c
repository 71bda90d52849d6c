#include "emulate/buffers.h"

enum { LARGEST_BUFFER = 256 << 10, BUFFERS_IN_RING = 8, RINGS_FOR_ENDED_THREADS = 4 };

size_t trace_output_buffer_size(const struct trace_output *output)
{
    return output->snapshot_size ? MIN(output->snapshot_size / BUFFERS_IN_RING, LARGEST_BUFFER)
                                 : LARGEST_BUFFER;
}

/* In a ring that overwrites itself, an AUX record's offset is that of its end. */
static void write_buffer(struct trace_output *output, struct thread_buffers *buffers,
                         const struct held_buffer *buffer)
{
    size_t size = buffer->bytes.size;
    buffers->ring_number = buffers->ring_number ? buffers->ring_number : ++output->ring_count;
    perf_record_aux(output->writer, &buffer->origin, buffer->offset + (output->snapshot_size ? size : 0),
                    size, output->snapshot_size ? PERF_AUX_FLAG_OVERWRITE : 0);
    perf_writer_add_trace(output->writer, &(struct perf_trace){.ring = buffers->ring_number - 1,
                                                               .cpu = -1,
                                                               .tid = buffer->origin.tid,
                                                               .offset = buffer->offset,
                                                               .reference = buffer->origin.time,
                                                               .parts = {{buffer->bytes.bytes, size}}});
}

static uint64_t held_size(const struct thread_buffers *buffers)
{
    return buffers->held.count ? buffers->end - buffers->held.items->offset : 0;
}

/* A reader makes one stream of all that has one thread id, and the kernel uses ids again. So a thread goes on
 * at the offset where the last one with its id stopped. Otherwise trace would seem lost. */
bool trace_output_add(struct trace_output *output, struct thread_buffers *buffers,
                      const struct perf_origin *origin, const struct buffer *bytes)
{
    uint64_t *end = map_at(&output->ends, (uint32_t)origin->tid);
    if (!end)
        return false;
    struct held_buffer buffer = {*bytes, *origin, *end};
    buffers->end = *end += bytes->size;
    if (!output->snapshot_size) {
        write_buffer(output, buffers, &buffer);
        return true;
    }
    while (held_size(buffers) > output->snapshot_size) {
        buffer_free(&buffers->held.items->bytes);
        memmove(buffers->held.items, buffers->held.items + 1, --buffers->held.count * sizeof buffer);
    }
    buffer.bytes = (struct buffer){0};
    if (!VEC_PUSH(&buffers->held, buffer))
        return false;
    buffer_add(&VEC_LAST(&buffers->held)->bytes, bytes->bytes, bytes->size);
    return !VEC_LAST(&buffers->held)->bytes.failed;
}

void trace_output_save(struct trace_output *output, struct thread_buffers *buffers)
{
    VEC_EACH (buffer, &buffers->held)
        write_buffer(output, buffers, buffer);
    thread_buffers_free(buffers);
}

void trace_output_save_ended(struct trace_output *output)
{
    VEC_EACH (buffers, &output->ended)
        trace_output_save(output, buffers);
    output->ended.count = output->ended_size = 0;
}

void trace_output_end_thread(struct trace_output *output, struct thread_buffers *buffers)
{
    if (!buffers->held.count || !VEC_PUSH(&output->ended, *buffers))
        return;
    output->ended_size += held_size(buffers);
    *buffers = (struct thread_buffers){0};
    while (output->ended_size > RINGS_FOR_ENDED_THREADS * output->snapshot_size && output->ended.count > 1) {
        output->ended_size -= held_size(output->ended.items);
        thread_buffers_free(output->ended.items);
        memmove(output->ended.items, output->ended.items + 1, --output->ended.count * sizeof *buffers);
    }
}

void thread_buffers_free(struct thread_buffers *buffers)
{
    VEC_EACH (buffer, &buffers->held)
        buffer_free(&buffer->bytes);
    VEC_FREE(&buffers->held);
}

void trace_output_free(struct trace_output *output)
{
    VEC_EACH (buffers, &output->ended)
        thread_buffers_free(buffers);
    VEC_FREE(&output->ended);
    map_free(&output->ends);
}
