#include "emulate/thread.h"

#include "emulate/fate.h"
#include "record/target.h"

/* If other threads ran this many instructions since this one last did, it counts as having been switched
 * out. */
enum { LONG_PAUSE = 1 << 16 };

static bool fail_damaged(struct error *error)
{
    return FAIL(error,
                "the program has overwritten the recorder's memory, or has run more code than it holds");
}

/* Reports the first `count` instructions of the running block. */
static void run_up_to(struct emulated_thread *thread, unsigned count)
{
    emulated_stream_run(&thread->stream, thread->block, count);
    if (count)
        thread->stream.previous = emulated_block_step(thread->block, count - 1).at.address;
}

/* `next` is NULL at the end of a program. */
static void end_block(struct emulated_thread *thread, unsigned started, const struct encoder_step *last,
                      enum fate fate, const struct emulated_block *next)
{
    struct emulated_stream *stream = &thread->stream;
    run_up_to(thread, started - 1);
    if (fate == FATE_FLOWS || fate == FATE_SYSTEM_CALL || fate == FATE_SIGNAL_AFTER)
        emulated_stream_step(stream, thread->block, started - 1, last, fate == FATE_FLOWS ? next : NULL);
    switch (fate) {
    case FATE_SYSTEM_CALL: emulated_stream_stop(stream, CAUSE_SYSTEM_CALL, last->next); break;
    case FATE_FAULTS: emulated_stream_stop(stream, CAUSE_FAULT, last->at); break;
    case FATE_BAD_TARGET: emulated_stream_stop_after(stream, last); break;
    case FATE_SIGNAL_BEFORE: emulated_stream_stop(stream, CAUSE_INTERRUPT, last->at); break;
    case FATE_SIGNAL_AFTER: emulated_stream_stop(stream, CAUSE_INTERRUPT, last->next); break;
    case FATE_UNTRACEABLE:
        stream->setup->unplaced_signals += stream->encoder->is_tracing;
        if (stream->encoder->is_tracing)
            encoder_overflow(stream->encoder);
        break;
    default: break;
    }
}

/* Saves a page of generated or patched code in a TEXT_POKE record. perf ignores those for user code. So for
 * perf's sake a mapping follows, whose file is the capture itself and whose offset is that of the bytes.
 * In place of the old bytes, the record has two words that help to name the code. */
static void add_code(const struct emulated_thread *thread, const struct perf_origin *origin,
                     const struct code_message *message)
{
    struct perf_writer *writer = thread->stream.setup->output.writer;
    enum { BYTES_AT = sizeof(struct perf_event_header) + 28 };
    struct buffer *out = perf_writer_begin_record(writer, PERF_RECORD_TEXT_POKE, PERF_RECORD_MISC_USER);
    buffer_add_number(out, message->start, 8);
    buffer_add_number(out, 16, 2); /* the size of the old bytes */
    buffer_add_number(out, CODE_PAGE_SIZE, 2);
    buffer_add_number(out, message->map_size, 8);
    buffer_add_number(out, message->is_update, 8);
    buffer_add(out, message->data, CODE_PAGE_SIZE);
    uint64_t record_at = perf_writer_end_record(writer, origin);
    perf_record_mapping(writer, origin,
                        &(struct perf_mapping){.start = message->start,
                                               .end = message->start + CODE_PAGE_SIZE,
                                               .offset = record_at + BYTES_AT,
                                               .path = thread->capture_path,
                                               .inode_generation = PERF_EMULATED_MARK});
}

static bool write_pending(struct emulated_thread *thread, struct error *error)
{
    struct perf_writer *writer = thread->stream.setup->output.writer;
    VEC_EACH (pending, &thread->pending) {
        const struct code_message *message = &pending->content;
        struct perf_origin origin = thread->stream.origin;
        origin.time = message->time;
        if (pending->kind == MESSAGE_FILE && !emulated_files_map(thread->blocks->files, &origin, message))
            return fail_damaged(error);
        if (pending->kind == MESSAGE_JITDUMP)
            perf_record_mapping(writer, &origin,
                                &(struct perf_mapping){message->start, message->end, .path = message->data});
        if (pending->kind == MESSAGE_CODE)
            add_code(thread, &origin, message);
        if (pending->kind == MESSAGE_NAME || pending->kind == MESSAGE_EXEC)
            perf_record_name(writer, &origin, message->data, pending->kind == MESSAGE_EXEC);
    }
    thread->pending.count = 0;
    return true;
}

/* Takes the thread's part of a snapshot, if one is due. A thread that is ending cannot wait for the delay.
 * The other threads add their parts once they have been read as far. */
static bool obey_trigger(struct emulated_stream *stream, struct isa_address next, bool is_ending,
                         struct error *error)
{
    struct stream_setup *setup = stream->setup;
    uint64_t now = stream->origin.time;
    if (stream->is_triggered && !stream->snapshot_time)
        stream->snapshot_time = now + MIN(setup->trigger_delay, UINT64_MAX - now);
    stream->is_triggered = false;
    if (!stream->snapshot_time || (now < stream->snapshot_time && !is_ending) || !setup->snapshots_left)
        return true;
    stream->snapshot_time = 0;
    stream->last_hit = ++setup->trigger_hits;
    setup->snapshots_left--;
    return emulated_stream_take_snapshot(stream, next) || FAIL_MEMORY(error);
}

/* Writes what has to be written before the instruction at `next`, and moves on to that instruction's time.
 *
 * A decoder tells old code from new by the time. So a change of code is traced as an interrupt, as a page
 * fault would be, and a sync point follows. A trace without timestamps begins a new buffer instead. */
static bool catch_up(struct emulated_thread *thread, struct isa_address next, uint64_t time,
                     bool has_new_code, struct error *error)
{
    struct emulated_stream *stream = &thread->stream;
    bool ends_buffer = stream->encoder->out.size >= trace_output_buffer_size(&stream->setup->output) ||
                       (has_new_code && !stream->setup->unit.source.has_timestamps);
    if (has_new_code || ends_buffer || time > stream->origin.time + LONG_PAUSE) {
        emulated_stream_stop(stream, CAUSE_INTERRUPT, next);
        encoder_request_sync(stream->encoder);
    }
    if (ends_buffer && !stream->encoder->has_overflowed && !emulated_stream_write(stream))
        return FAIL_MEMORY(error);
    stream->origin.time = MAX(stream->origin.time, time);
    return write_pending(thread, error);
}

static bool leaves_unchanged(const struct pending_message *pending, const struct encoder_step *step)
{
    const struct code_message *code = &pending->content;
    uint64_t at = step->at.address;
    struct insn insn;
    return at + step->insn.size <= code->start || at >= code->end ||
           (pending->kind == MESSAGE_CODE && at >= code->start &&
            insn_decode(step->at.isa, at, (const uint8_t *)code->data + (at - code->start), code->end - at,
                        &insn) == INSN_OK &&
            memcmp(&insn, &step->insn, sizeof insn) == 0);
}

/* New code is noticed when it first runs, but it was there when the branch to it ran. If the trace says so,
 * that branch is seen to call the new function, and not whatever was at that address before. */
static bool branches_to_new_code(const struct emulated_thread *thread, const struct encoder_step *last)
{
    if (!thread->pending.count || !thread->next_time || !insn_is(last->insn.kind, INSNS_BRANCH) ||
        thread->stream.setup->has_filter)
        return false;
    VEC_EACH (pending, &thread->pending)
        if (!leaves_unchanged(pending, last))
            return false;
    return true;
}

static bool end_block_after_new_code(struct emulated_thread *thread, const struct encoder_step *last,
                                     struct arrival *next, struct error *error)
{
    struct emulated_stream *stream = &thread->stream;
    unsigned before = next->message.started - 1U;
    run_up_to(thread, before);
    VEC_EACH (pending, &thread->pending)
        pending->content.time = MIN(pending->content.time, thread->next_time - 1);
    if (!catch_up(thread, last->at, thread->next_time - 1, true, error))
        return false;
    emulated_stream_start(stream, last->at);
    emulated_stream_step(stream, thread->block, before, last, next->block);
    next->message.flags &= ~BLOCK_AFTER_CODE_CHANGE;
    return true;
}

static void watch_for_trigger(struct emulated_stream *stream, const struct arrival *next)
{
    uint8_t flags = next->message.flags;
    if (!stream->setup->trigger_threshold) {
        stream->is_triggered = next->block->is_trigger;
        return;
    }
    if ((flags & (BLOCK_HANDLES_FAULT | BLOCK_HANDLES_SIGNAL)) && !(flags & BLOCK_MAY_BE_CALLED))
        call_timer_enter_handler(&stream->timer);
    if (next->block->is_trigger)
        call_timer_enter(&stream->timer, stream->origin.time);
}

static bool begin_block(struct emulated_thread *thread, const struct arrival *next, struct error *error)
{
    struct emulated_stream *stream = &thread->stream;
    if (!obey_trigger(stream, next->block->start, false, error) ||
        !catch_up(thread, next->block->start, thread->next_time,
                  next->message.flags & BLOCK_AFTER_CODE_CHANGE, error))
        return false;
    thread->next_time = 0;
    thread->was_interrupted = false;
    thread->block = next->block;
    thread->has_block_ended = false;
    if (!next->block->insns->is_excluded)
        emulated_stream_start(stream, next->block->start);
    watch_for_trigger(stream, next);
    return true;
}

enum progress { PROGRESS_MADE, PROGRESS_WAITS, PROGRESS_FAILED };

/* Handles a block's message in the general case. follow_usual is the fast path. */
static enum progress follow_any(struct emulated_thread *thread, struct arrival next, struct error *error)
{
    unsigned started = next.message.started;
    if (!next.block || (thread->block && started - 1 >= thread->block->count)) {
        fail_damaged(error);
        return PROGRESS_FAILED;
    }
    if (next.block->alternative && !settle_isa(thread, &next))
        return PROGRESS_WAITS;
    if (thread->block && !thread->has_block_ended) {
        struct encoder_step last = emulated_block_step(thread->block, started - 1);
        enum fate fate = find_fate(thread, &last, &next);
        if (fate == FATE_FLOWS)
            step_arrive(&last, next.block->start);
        if (fate != FATE_FLOWS || !branches_to_new_code(thread, &last))
            end_block(thread, started, &last, fate, next.block);
        else if (!end_block_after_new_code(thread, &last, &next, error))
            return PROGRESS_FAILED;
    }
    return begin_block(thread, &next, error) ? PROGRESS_MADE : PROGRESS_FAILED;
}

/* A large program's blocks do not stay in the CPU's cache, so those of later messages are fetched early. */
static ALWAYS_INLINE void prefetch_blocks(const struct emulated_blocks *blocks, struct ring_reader reader)
{
    enum { DISTANCE = 8 };
    if (reader.head - reader.at <= 2 * DISTANCE)
        return;
    uint32_t far = reader.ring->words[(reader.at + 2 * DISTANCE) % RING_WORDS] >> 32;
    uint32_t near = reader.ring->words[(reader.at + DISTANCE) % RING_WORDS] >> 32;
    __builtin_prefetch(&reader.ring->words[(reader.at + 16 * DISTANCE) % RING_WORDS]);
    if (far >= blocks->by_id.count || near >= blocks->by_id.count || !blocks->by_id.items[near])
        return;
    __builtin_prefetch(&blocks->by_id.items[far]);
    __builtin_prefetch(blocks->by_id.items[near]);
    __builtin_prefetch(&blocks->by_id.items[near]->count);
}

/* The fastest path (exits.h). Returns the id of the block that is running at its end. */
static uint32_t follow_known_exits(struct emulated_thread *thread, struct ring_reader *reader, uint32_t id)
{
    struct emulated_stream *stream = &thread->stream;
    for (size_t taken = ENCODER_MAX_OUTCOMES; taken == ENCODER_MAX_OUTCOMES;) {
        uint64_t until = encoder_quiet_until(stream->encoder);
        uint32_t first = reader->at % RING_WORDS, count = MIN(reader->head - reader->at, RING_WORDS - first);
        struct exit_run run = {.block_id = id};
        if (until <= stream->origin.time ||
            !(taken =
                  known_exits_follow(&thread->blocks->exits, reader->ring->words + first,
                                     MIN(count, ENCODER_MAX_OUTCOMES), until - stream->origin.time, &run)))
            break;
        id = run.block_id;
        reader->at += (uint32_t)taken;
        stream->instructions += run.instructions;
        stream->origin.time += run.instructions;
        stream->encoder->time = stream->origin.time - 1;
        encoder_add_outcomes(stream->encoder, run.outcomes, run.outcome_count);
    }
    return id;
}

static void learn_exit(struct emulated_thread *thread, const struct emulated_block *block,
                       struct message message)
{
    bool is_jump = block->last.insn.kind == INSN_JUMP;
    bool has_outcome =
        is_jump && (block->last.insn.conditional || thread->stream.encoder->ops->jumps_have_outcomes);
    if (!thread->stream.is_fine_grained && !block->has_inner_events &&
        (is_jump || block->last.insn.kind == INSN_PLAIN))
        known_exits_learn(&thread->blocks->exits, block->id, message_word(message), has_outcome,
                          block->last.passed);
}

/* The fast path, for as long as each block runs to its end and leads straight to the next. The CPU cannot
 * predict which way the program's branches went, so that is computed with bitwise operators, not branches. */
static void follow_usual(struct emulated_thread *thread, struct ring_reader *reader)
{
    struct emulated_block *const *by_id = thread->blocks->by_id.items, *block = thread->block;
    const size_t id_limit = thread->blocks->by_id.count;
    struct ring_reader rest = *reader;
    if (!block || thread->next_time || thread->has_block_ended)
        return;
    for (; !thread->stream.is_triggered; reader->at = rest.at) {
        block = by_id[follow_known_exits(thread, &rest, block->id)];
        reader->at = rest.at;
        if (rest.at == rest.head || !block)
            break;
        prefetch_blocks(thread->blocks, rest);
        struct message message = ring_take(&rest);
        struct emulated_block *next = message.value < id_limit ? by_id[message.value] : NULL;
        if (UNLIKELY(message.kind != MESSAGE_BLOCK || message.flags || message.started != block->count ||
                     !next || next->alternative || next->is_trigger))
            break;
        bool is_at_end = next->start.address == block->end;
        if (UNLIKELY(!(is_at_end | (next->start.address == block->target) | block->leads_anywhere)))
            break;
        block->last.next = next->start;
        block->last.passed = (!is_at_end) | block->passes_to_end | (next->start.isa != block->start.isa);
        emulated_stream_run(&thread->stream, block, block->count - 1);
        emulated_stream_step(&thread->stream, block, block->count - 1, &block->last, next);
        learn_exit(thread, block, message);
        block = next;
    }
    thread->block = block;
}

static bool finish(struct emulated_thread *thread, unsigned started, bool is_ending, struct error *error)
{
    if (thread->block && !thread->has_block_ended && started - 1 < thread->block->count) {
        struct encoder_step last = emulated_block_step(thread->block, started - 1);
        end_block(thread, started, &last, final_fate(&last, thread->ring->fatal_signal), NULL);
    }
    thread->has_block_ended = true;
    return (emulated_stream_write(&thread->stream) || FAIL_MEMORY(error)) &&
           obey_trigger(&thread->stream, (struct isa_address){0}, is_ending, error) &&
           write_pending(thread, error);
}

/* The thread ends or makes an exec, and so do its calls. */
static bool end_program(struct emulated_thread *thread, unsigned started, struct error *error)
{
    struct emulated_stream *stream = &thread->stream;
    stream->is_triggered |=
        call_timer_finish(&stream->timer, stream->origin.time) > stream->setup->trigger_threshold;
    bool ok = finish(thread, started, true, error);
    thread->block = NULL;
    return ok;
}

static bool take_payload(struct emulated_thread *thread, struct message message, struct ring_reader *reader,
                         struct error *error)
{
    if (message.value > MIN(sizeof(struct code_message) / 8, reader->head - reader->at) || !message.value ||
        message.kind > MESSAGE_EXEC)
        return fail_damaged(error);
    if (message.kind == MESSAGE_TIME || message.kind == MESSAGE_INTERRUPTED) {
        *(message.kind == MESSAGE_TIME ? &thread->next_time : &thread->interrupted_at) =
            reader->ring->words[reader->at++ % RING_WORDS];
        thread->was_interrupted |= message.kind == MESSAGE_INTERRUPTED;
        return true;
    }
    if (!VEC_PUSH(&thread->pending, (struct pending_message){.kind = message.kind}))
        return FAIL_MEMORY(error);
    struct code_message *content = &VEC_LAST(&thread->pending)->content;
    for (size_t i = 0; i < message.value; i++)
        memcpy((uint8_t *)content + 8 * i, &reader->ring->words[reader->at++ % RING_WORDS], 8);
    if (message.kind != MESSAGE_CODE)
        content->data[sizeof content->data - 1] = 0;
    return message.kind != MESSAGE_EXEC || end_program(thread, message.started, error);
}

static bool read_messages(struct emulated_thread *thread, uint32_t head, bool is_final, struct error *error)
{
    struct ring_reader reader = {thread->ring, thread->tail, head};
    if (head - reader.at > RING_WORDS)
        return fail_damaged(error);
    for (enum progress progress = PROGRESS_MADE; progress == PROGRESS_MADE;) {
        follow_usual(thread, &reader);
        thread->tail = reader.at;
        if (reader.at == head)
            break;
        struct message message = ring_take(&reader);
        thread->may_wait = !is_final && head - reader.at < RING_WORDS / 2;
        if (message.kind == MESSAGE_BLOCK)
            progress = follow_any(
                thread, (struct arrival){message, emulated_blocks_get(thread->blocks, message.value), reader},
                error);
        else if (!take_payload(thread, message, &reader, error))
            return false;
        if (progress == PROGRESS_FAILED)
            return false;
    }
    return true;
}

bool emulated_thread_read(struct emulated_thread *thread, bool is_final, struct error *error)
{
    struct ring *ring = thread->ring;
    uint64_t position = atomic_load_explicit(&ring->position.both, memory_order_acquire);
    if (!read_messages(thread, (uint32_t)(position >> 32), is_final, error))
        return false;
    if (is_final)
        return end_program(thread, (uint32_t)position, error);
    ring->tail = thread->tail;
    if (atomic_exchange(&ring->has_waiter, false))
        channel_wake(&ring->tail);
    return true;
}

/* QEMU's log names a block before it runs, and may then take that back. A thread that sleeps is past that. */
bool emulated_thread_is_in_kernel(const struct emulated_thread *thread)
{
    const struct emulated_block *block = thread->block;
    bool reads_log = !thread->blocks->channel->launch.plugin_interface;
    return block && !thread->has_block_ended && block->last.insn.kind == INSN_SYSTEM_CALL &&
           !thread->stream.encoder->has_overflowed && (!reads_log || thread_is_asleep(thread->ring->tid)) &&
           thread->ring->position.both == ((uint64_t)thread->tail << 32 | block->count);
}

/* The block can be ended before the next is known, because a system call is traced alike whatever follows. */
bool emulated_thread_save(struct emulated_thread *thread, struct error *error)
{
    return finish(thread, thread->block->count, false, error);
}

bool emulated_thread_take_snapshot(struct emulated_thread *thread, struct error *error)
{
    if (emulated_thread_is_in_kernel(thread) && !emulated_thread_save(thread, error))
        return false;
    struct isa_address next = thread->block ? thread->block->start : (struct isa_address){0};
    return emulated_stream_take_snapshot(&thread->stream, next) || FAIL_MEMORY(error);
}

void emulated_thread_free(struct emulated_thread *thread)
{
    emulated_stream_free(&thread->stream);
    VEC_FREE(&thread->pending);
}
