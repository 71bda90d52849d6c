#include "record/emulated.h"

#include "base/file.h"
#include "capture/perf_records.h"
#include "record/child.h"
#include "record/emulated_target.h"
#include "record/emulated_thread.h"

#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>

enum {
    START_TIME = 1000000000, /* 0 would mean that the time is unknown */
    POLL_MILLISECONDS = 5,
    MAX_WARNINGS = 10,
};

struct tracked_thread {
    struct emulated_thread thread;
    size_t slot;
    uint64_t start_time;
    int32_t parent_pid, parent_tid;
    bool is_open, is_gone;
};

struct recorder {
    const struct record_request *request;
    const struct emulation_options *options;
    struct record_result *result;
    struct error *error;

    struct target target;
    struct emulated_unit unit;
    struct perf_writer *writer;
    int channel_descriptor;
    struct channel *channel;
    struct child child;
    struct emulated_blocks blocks;
    struct emulated_sideband sideband;
    VEC(struct tracked_thread) threads; /* oldest first */
    bool is_tracked[CHANNEL_RINGS];
    unsigned untraced_programs;
};

static void recorder_free(struct recorder *recorder)
{
    VEC_EACH (tracked, &recorder->threads)
        emulated_thread_free(&tracked->thread);
    VEC_FREE(&recorder->threads);
    emulated_sideband_free(&recorder->sideband);
    emulated_blocks_free(&recorder->blocks);
    if (recorder->channel)
        munmap(recorder->channel, sizeof *recorder->channel);
    if (recorder->channel_descriptor >= 0)
        close(recorder->channel_descriptor);
    target_free(&recorder->target);
}

/* It is large, but only what is touched takes memory. */
static bool open_channel(struct recorder *recorder)
{
    int descriptor = recorder->channel_descriptor = memfd_create("unspool", MFD_CLOEXEC);
    struct channel *channel = MAP_FAILED;
    if (descriptor >= 0 && ftruncate(descriptor, sizeof *channel) == 0)
        channel = mmap(NULL, sizeof *channel, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (channel == MAP_FAILED)
        return FAIL_ERRNO(recorder->error, "cannot reserve %zu MB of address space to share with QEMU",
                          sizeof *channel >> 20);
    channel->version = CHANNEL_VERSION;
    channel->recorder_pid = getpid();
    channel->clock = START_TIME;
    recorder->channel = channel;
    recorder->blocks =
        (struct emulated_blocks){.channel = channel, .isa = recorder->target.architecture->isa};
    return true;
}

static bool open_output(struct recorder *recorder)
{
    const struct record_request *request = recorder->request;
    const struct perf_writer_event event = {&recorder->unit.attr, recorder->unit.event, &(uint64_t){1}, 1};
    struct perf_writer *writer = recorder->writer =
        perf_writer_create(request->output, &event, 1, recorder->error);
    if (!writer)
        return false;
    perf_writer_describe(writer, request->recorder, recorder->target.architecture->machine,
                         request->command_line);
    buffer_add(perf_writer_feature(writer, FEATURE_CPU_COUNT), (uint32_t[]){1, 1}, 2 * sizeof(uint32_t));
    unit_describe(&recorder->unit, writer);
    recorder->sideband =
        (struct emulated_sideband){.writer = writer, .capture_path = realpath(request->output, NULL)};
    return recorder->sideband.capture_path || FAIL_ERRNO(recorder->error, "cannot find %s", request->output);
}

static int by_start(const void *left, const void *right)
{
    const struct tracked_thread *a = left, *b = right;
    return a->start_time != b->start_time ? COMPARE(a->start_time, b->start_time) : COMPARE(a->slot, b->slot);
}

static bool find_new_threads(struct recorder *recorder)
{
    size_t known = recorder->threads.count;
    for (size_t slot = 0; slot < CHANNEL_RINGS; slot++) {
        if (recorder->is_tracked[slot] || recorder->channel->ring_states[slot] != RING_LIVE)
            continue;
        struct ring *ring = &recorder->channel->rings[slot];
        struct emulated_stream stream = {.unit = &recorder->unit,
                                         .writer = recorder->writer,
                                         .disturbances = recorder->options->disturbances,
                                         .origin = {ring->pid, ring->tid, -1, ring->start_time, 0}};
        struct tracked_thread tracked = {.thread = {.ring = ring,
                                                    .blocks = &recorder->blocks,
                                                    .sideband = &recorder->sideband,
                                                    .stream = stream},
                                         .slot = slot,
                                         .start_time = ring->start_time,
                                         .parent_pid = ring->parent_pid,
                                         .parent_tid = ring->parent_tid};
        if (!VEC_PUSH(&recorder->threads, tracked))
            return FAIL_MEMORY(recorder->error);
        recorder->is_tracked[slot] = true;
    }
    if (recorder->threads.count > known)
        VEC_SORT(&recorder->threads, by_start);
    return true;
}

static bool open_thread(struct recorder *recorder, struct tracked_thread *tracked)
{
    struct emulated_stream *stream = &tracked->thread.stream;
    if (tracked->parent_pid)
        perf_record_task(recorder->writer, &stream->origin, PERF_RECORD_FORK, 0, tracked->parent_pid,
                         tracked->parent_tid);
    else
        perf_record_name(recorder->writer, &stream->origin, path_file_name(recorder->request->program[0]),
                         true);
    stream->ring = (uint32_t)recorder->result->threads++;
    tracked->is_open = true;
    return emulated_stream_open(stream) || FAIL_MEMORY(recorder->error);
}

/* A process that has ended still exists until its parent waits for it. */
static bool is_running(int32_t tid)
{
    char path[64], line[128] = "";
    snprintf(path, sizeof path, "/proc/%d/stat", tid);
    FILE *file = fopen(path, "re");
    const char *name_end = file && fgets(line, sizeof line, file) ? strrchr(line, ')') : NULL;
    if (file)
        fclose(file);
    return name_end && name_end[2] != 'Z' && name_end[2] != 'X';
}

static void close_thread(struct recorder *recorder, struct tracked_thread *tracked)
{
    const struct ring *ring = tracked->thread.ring;
    const struct perf_origin *origin = &tracked->thread.stream.origin;
    bool runs_on = !tracked->is_gone && origin->pid == origin->tid && is_running(origin->tid);
    if ((ring->exec_path[0] || runs_on) && recorder->untraced_programs++ < MAX_WARNINGS) {
        if (ring->exec_path[0])
            warnings_add(&recorder->result->warnings,
                         "process %d ran %.*s, which is not traced: emulation ends at exec", origin->pid,
                         (int)sizeof ring->exec_path, ring->exec_path);
        else
            warnings_add(&recorder->result->warnings,
                         "process %d outlived the program, and the rest of its run is not traced",
                         origin->pid);
    }
    perf_record_task(recorder->writer, origin, PERF_RECORD_EXIT, 0, tracked->parent_pid, tracked->parent_tid);
    recorder->result->instructions += tracked->thread.stream.instructions;
    emulated_thread_free(&tracked->thread);
    if (tracked->is_gone) {
        recorder->is_tracked[tracked->slot] = false;
        recorder->channel->ring_states[tracked->slot] = RING_FREE;
    }
}

/* Nothing tells of a thread that is killed, so the kernel is asked about each that has gone quiet. */
static bool has_gone(const struct emulated_thread *thread, bool is_last_round)
{
    const struct perf_origin *origin = &thread->stream.origin;
    return (is_last_round || thread->ring->position.head - thread->tail < RING_WORDS / 2) &&
           tgkill(origin->pid, origin->tid, 0) != 0 && errno == ESRCH;
}

/* Older threads are read first and all are closed last, so that even a file without times has each mapping
 * before the forks and exits that followed it. */
static bool read_threads(struct recorder *recorder, bool is_last_round)
{
    if (!find_new_threads(recorder))
        return false;
    VEC_EACH (tracked, &recorder->threads)
        tracked->is_gone = has_gone(&tracked->thread, is_last_round);
    VEC_EACH (tracked, &recorder->threads)
        if ((!tracked->is_open && !open_thread(recorder, tracked)) ||
            !emulated_thread_read(&tracked->thread, tracked->is_gone || is_last_round, recorder->error))
            return false;
    size_t kept = 0;
    VEC_EACH (tracked, &recorder->threads) {
        if (tracked->is_gone || is_last_round)
            close_thread(recorder, tracked);
        else
            recorder->threads.items[kept++] = *tracked;
    }
    recorder->threads.count = kept;
    return perf_writer_flush(recorder->writer, recorder->error);
}

/* Like perf, it stops when the program's first process does. */
static bool follow_program(struct recorder *recorder)
{
    for (;;) {
        uint32_t doorbell = recorder->channel->doorbell;
        bool has_ended = child_poll(&recorder->child);
        if (!read_threads(recorder, has_ended))
            return false;
        if (has_ended)
            return true;
        channel_wait(&recorder->channel->doorbell, doorbell, POLL_MILLISECONDS);
    }
}

static void save_warnings(struct recorder *recorder)
{
    const struct buffer *warnings = &recorder->result->warnings;
    if (recorder->untraced_programs > MAX_WARNINGS)
        warnings_add(&recorder->result->warnings, "%u more processes are not traced to their end",
                     recorder->untraced_programs - MAX_WARNINGS);
    if (recorder->channel->untraced_threads)
        warnings_add(&recorder->result->warnings, "%u threads are not traced: at most %d can be at a time",
                     recorder->channel->untraced_threads, CHANNEL_RINGS);
    buffer_add(perf_writer_feature(recorder->writer, FEATURE_WARNINGS), warnings->bytes, warnings->size);
}

static bool fail_to_start(const struct recorder *recorder)
{
    const struct target *target = &recorder->target;
    if (recorder->channel->has_plugin)
        return FAIL(recorder->error, "%s could not start %s", target->qemu, target->path);
    return FAIL(
        recorder->error,
        "%s did not load the plugin. It must be a dynamically linked QEMU with plugin support, of version "
        "7.2 to 10, such as Debian 12's qemu-user; --qemu names another",
        target->qemu);
}

static void end_early(struct recorder *recorder)
{
    warnings_add(&recorder->result->warnings, "recording ended early: %s", recorder->error->message);
    VEC_EACH (tracked, &recorder->threads)
        if (tracked->thread.stream.encoder)
            emulated_stream_write(&tracked->thread.stream);
}

/* If recording fails, the program still runs to its end, and the capture keeps what it has. */
static bool run(struct recorder *recorder)
{
    struct record_result *result = recorder->result;
    struct error later_error;
    bool is_whole = follow_program(recorder);
    recorder->channel->is_closed = true;
    if (!is_whole)
        end_early(recorder);
    if (is_whole && !result->threads) {
        perf_writer_abandon(recorder->writer);
        is_whole = fail_to_start(recorder);
    } else {
        save_warnings(recorder);
        result->file_size = perf_writer_size(recorder->writer);
        is_whole &= perf_writer_finish(recorder->writer, is_whole ? recorder->error : &later_error);
    }
    child_wait(&recorder->child);
    result->status = recorder->child.status;
    result->signal = recorder->child.signal;
    result->protocol = recorder->unit.protocol;
    return is_whole;
}

bool record_emulated(const struct record_request *request, const struct emulation_options *options,
                     struct record_result *result, struct error *error)
{
    AUTO(recorder_free)
    struct recorder recorder = {
        .request = request, .options = options, .result = result, .error = error, .channel_descriptor = -1};
    struct target *target = &recorder.target;
    if (!target_find(target, request->program[0], options, error) ||
        !unit_configure(&recorder.unit, target->architecture->isa, request->event,
                        options->disturbances.sync_period, error) ||
        !open_channel(&recorder) ||
        !target_make_command(target, request->program, options, recorder.channel_descriptor, error))
        return false;
    if (open_output(&recorder) &&
        child_start(&recorder.child, target->command.items, recorder.channel_descriptor, error))
        return run(&recorder);
    if (recorder.writer)
        perf_writer_abandon(recorder.writer);
    return false;
}
