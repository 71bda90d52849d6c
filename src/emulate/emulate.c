#include "emulate/emulate.h"

#include "base/monotonic.h"
#include "emulate/deadlock.h"
#include "emulate/target.h"
#include "emulate/thread.h"
#include "emulate/watchdog.h"
#include "record/child.h"
#include "record/recorder.h"
#include "record/target.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/random.h>
#include <sys/resource.h>

enum {
    START_TIME = 1000000000, /* 0 would mean that the time is unknown */
    POLL_MILLISECONDS = 5,
    SAVE_PERIOD = 1000000000, /* of the wall clock, in nanoseconds */
    MAX_WARNINGS = 10,
    DEFAULT_SNAPSHOT_SIZE = 4 << 20,
    SMALLEST_SNAPSHOT_SIZE = 4096,
};

struct tracked_thread {
    struct emulated_thread thread;
    size_t slot;
    uint64_t start_time;
    int32_t parent_pid, parent_tid;
    uint64_t save_time; /* on the wall clock */
    struct deadlock_watch deadlock;
    bool is_gone, was_stuck;
};

struct emulation {
    const struct record_options *request;
    const struct emulation_options *options;
    struct record_result *result;
    struct error *error;

    struct target target;
    struct stream_setup setup;
    struct channel *channel;
    key_t channel_key;
    struct watchdog watchdog;
    struct child child;
    struct emulated_files files;
    struct emulated_blocks blocks;
    char *capture_path;
    VEC(struct tracked_thread) threads; /* oldest first */
    bool is_tracked[CHANNEL_RINGS];
    bool has_started; /* QEMU has reported a thread */
    unsigned untraced_programs;
    struct map running_threads;  /* how many each process still has at the end */
    uint64_t saved_hits;         /* of the trigger, for which all threads have been saved */
    struct buffer loss_warnings; /* those that say that trace is missing, which the capture keeps */
};

static void emulation_free(struct emulation *emulation)
{
    watchdog_stop(&emulation->watchdog);
    VEC_EACH (tracked, &emulation->threads)
        emulated_thread_free(&tracked->thread);
    VEC_FREE(&emulation->threads);
    map_free(&emulation->running_threads);
    free(emulation->capture_path);
    buffer_free(&emulation->loss_warnings);
    trace_output_free(&emulation->setup.output);
    emulated_blocks_free(&emulation->blocks);
    emulated_files_free(&emulation->files);
    target_free(&emulation->target);
    if (emulation->channel)
        shmdt(emulation->channel);
}

/* The channel is gigabytes large, but only the pages that are touched take memory. It is removed at once, so
 * that it goes with its last user; Linux still lets others attach it. Its key only serves to recognise it. */
static bool open_channel(struct emulation *emulation)
{
    key_t *key = &emulation->channel_key;
    int id = getrandom(key, sizeof *key, 0) == sizeof *key
                 ? shmget(*key, sizeof(struct channel), IPC_CREAT | IPC_EXCL | SHM_NORESERVE | 0600)
                 : -1;
    struct channel *channel = id >= 0 ? channel_attach(id) : NULL;
    if (!channel)
        error_set_errno(emulation->error, "cannot reserve %zu MB of address space to share with QEMU",
                        sizeof *channel >> 20);
    if (id >= 0)
        shmctl(id, IPC_RMID, NULL);
    if (!channel)
        return false;
    channel->version = CHANNEL_VERSION;
    channel->recorder_pid = getpid();
    channel->recorder_namespace = own_pid_namespace();
    channel->clock = START_TIME;
    channel->launch.channel_id = id;
    emulation->blocks.channel = emulation->files.channel = emulation->channel = channel;
    emulation->blocks.files = &emulation->files;
    return true;
}

/* A capture has one trace unit, which can trace some other architectures too. */
static bool configure_unit(struct emulation *emulation)
{
    struct emulated_unit *unit = &emulation->setup.unit, other;
    emulation->setup.disturbances = emulation->options->disturbances;
    if (!unit_configure(unit, guest_architecture(emulation->target.traced_guest)->isa,
                        emulation->request->event, emulation->options->disturbances.sync_period,
                        emulation->error))
        return false;
    for (enum guest guest = 0; guest < GUEST_COUNT; guest++)
        if (unit_configure(&other, guest_architecture(guest)->isa, unit->event, 0, &(struct error){0}))
            emulation->channel->launch.traceable_guests |= BIT(guest);
    return true;
}

static bool configure_selection(struct emulation *emulation)
{
    const struct record_options *request = emulation->request;
    struct target *target = &emulation->target;
    struct stream_setup *setup = &emulation->setup;
    struct emulated_files *files = &emulation->files;
    char *program = target->only_program ? target->only_program : target->launch.program;
    if (request->trigger && !emulated_files_set_trigger(files, request->trigger, program, emulation->error))
        return false;
    if (request->filter && !emulated_files_set_filter(files, request->filter, program,
                                                      &emulation->result->warnings, emulation->error))
        return false;
    setup->has_filter = request->filter;
    setup->trigger_threshold = files->trigger.threshold;
    setup->trigger_delay = request->trigger_delay;
    setup->snapshots_left = request->max_snapshots ? request->max_snapshots : UINT64_MAX;
    if (!request->is_snapshot)
        return true;
    setup->output.snapshot_size =
        request->aux_size ? MAX(request->aux_size, SMALLEST_SNAPSHOT_SIZE) : DEFAULT_SNAPSHOT_SIZE;
    return setup->unit.source.has_timestamps ||
           FAIL(emulation->error, "emulated snapshots need timestamps, which tell the code that each ran");
}

/* Hardware has no more filters than a decoder takes. Decoders seldom need them, so more are left out. */
static void describe_unit(struct emulation *emulation)
{
    AUTO(buffer_free) struct buffer filter = {0};
    VEC_EACH (range, &emulation->files.filter)
        if (emulation->files.filter.count <= MAX_ADDRESS_FILTERS && !strpbrk(range->path, " ,\n"))
            buffer_printf(&filter, "%sfilter 0x%" PRIx64 "/0x%" PRIx64 "@%s", filter.size ? "," : "",
                          range->extent.start, range->extent.size, range->path);
    unit_describe(&emulation->setup.unit, emulation->setup.output.writer, emulation->request->is_snapshot,
                  buffer_text(&filter));
}

static bool open_output(struct emulation *emulation)
{
    const struct record_options *request = emulation->request;
    const struct emulated_unit *unit = &emulation->setup.unit;
    const struct perf_writer_event event = {&unit->attr, unit->event, &(uint64_t){1}, 1};
    struct perf_writer *writer = perf_writer_create(request->output, &event, 1, emulation->error);
    if (!writer)
        return false;
    perf_writer_set_tap(writer, request->tap);
    emulation->setup.output.writer = emulation->files.synthesizer.writer = writer;
    perf_writer_describe(writer, request->recorder,
                         guest_architecture(emulation->target.traced_guest)->uname_machine, request->command);
    buffer_add(perf_writer_feature(writer, FEATURE_CPU_COUNT), (uint32_t[]){1, 1}, 2 * sizeof(uint32_t));
    describe_unit(emulation);
    emulation->capture_path = realpath(request->output, NULL);
    return emulation->capture_path || FAIL_ERRNO(emulation->error, "cannot find %s", request->output);
}

static int by_start(const void *left, const void *right)
{
    const struct tracked_thread *a = left, *b = right;
    return a->start_time != b->start_time ? COMPARE(a->start_time, b->start_time) : COMPARE(a->slot, b->slot);
}

/* A thread has ended if a later one has its id. The kernel could then no longer tell that it has. */
static bool mark_replaced_threads(struct emulation *emulation)
{
    AUTO(map_free) struct map later_threads = {0};
    for (size_t i = emulation->threads.count; i--;) {
        struct tracked_thread *tracked = &emulation->threads.items[i];
        uint64_t *count = map_at(&later_threads, (uint32_t)tracked->thread.stream.origin.tid);
        if (!count)
            return FAIL_MEMORY(emulation->error);
        tracked->is_gone = (*count)++ > 0;
    }
    return true;
}

static bool find_new_threads(struct emulation *emulation)
{
    size_t known = emulation->threads.count;
    for (size_t slot = 0; slot < CHANNEL_RINGS; slot++) {
        if (emulation->is_tracked[slot] || emulation->channel->ring_states[slot] != RING_LIVE)
            continue;
        struct ring *ring = &emulation->channel->rings[slot];
        struct emulated_stream stream = {&emulation->setup,
                                         .origin = {ring->pid, ring->tid, -1, ring->start_time, 0}};
        struct emulated_thread thread = {ring, &emulation->blocks, emulation->capture_path, .stream = stream};
        struct tracked_thread tracked = {thread, slot, ring->start_time, ring->parent_pid,
                                         .parent_tid = ring->parent_tid};
        if (!VEC_PUSH(&emulation->threads, tracked))
            return FAIL_MEMORY(emulation->error);
        emulation->is_tracked[slot] = true;
    }
    if (emulation->threads.count == known)
        return true;
    VEC_SORT(&emulation->threads, by_start);
    return mark_replaced_threads(emulation);
}

static bool open_thread(struct emulation *emulation, struct tracked_thread *tracked)
{
    struct emulated_stream *stream = &tracked->thread.stream;
    if (tracked->parent_pid)
        perf_record_task(emulation->setup.output.writer, &stream->origin, PERF_RECORD_FORK, 0,
                         tracked->parent_pid, tracked->parent_tid);
    else
        perf_record_name(emulation->setup.output.writer, &stream->origin,
                         path_file_name(emulation->request->command[0]), true);
    emulation->has_started = true;
    tracked->save_time = monotonic_ns() + SAVE_PERIOD;
    return emulated_stream_open(stream) || FAIL_MEMORY(emulation->error);
}

/* A process runs on for as long as any of its threads does, and the first of those speaks for it. */
static bool is_first_to_run_on(struct emulation *emulation, const struct tracked_thread *tracked)
{
    const struct perf_origin *origin = &tracked->thread.stream.origin;
    if (tracked->is_gone || !process_is_running(origin->tid))
        return false;
    uint64_t *count = map_at(&emulation->running_threads, (uint64_t)origin->pid);
    return !count || (*count)++ == 0;
}

/* Says why the rest of a process's run is missing, if it is. */
static void explain_end(struct emulation *emulation, const struct tracked_thread *tracked)
{
    const struct ring *ring = tracked->thread.ring;
    const struct exec_note *exec = &ring->exec;
    const struct perf_origin *origin = &tracked->thread.stream.origin;
    struct buffer *warnings = &emulation->loss_warnings;
    bool runs_on = is_first_to_run_on(emulation, tracked);
    bool was_aborted = ring->is_fork_of_threads && ring->activity == ACTIVITY_CLONE &&
                       (tracked->is_gone || !process_is_running(origin->tid));
    if (!(tracked->was_stuck || was_aborted || exec->obstacle[0] || runs_on) ||
        emulation->untraced_programs++ >= MAX_WARNINGS)
        return;
    if (tracked->was_stuck || was_aborted)
        warnings_add(warnings, "process %d %s, as QEMU can fail after a fork in a program with threads",
                     origin->pid,
                     tracked->was_stuck ? "hung and was killed" : "was aborted when it started a thread");
    else if (exec->obstacle[0])
        warnings_add(warnings, "process %d ran %.*s, which is not traced: %.*s", origin->pid,
                     (int)sizeof exec->path, exec->path, (int)sizeof exec->obstacle, exec->obstacle);
    else
        warnings_add(warnings, "process %d outlived the program, and the rest of its run is not traced%s",
                     origin->pid, emulation->options->waits ? "" : "; --wait would wait for it");
}

static void close_thread(struct emulation *emulation, struct tracked_thread *tracked)
{
    struct emulated_stream *stream = &tracked->thread.stream;
    explain_end(emulation, tracked);
    perf_record_task(emulation->setup.output.writer, &stream->origin, PERF_RECORD_EXIT, 0,
                     tracked->parent_pid, tracked->parent_tid);
    emulation->result->instructions += stream->instructions;
    emulation->result->threads += stream->instructions > 0;
    trace_output_end_thread(&emulation->setup.output, &stream->buffers);
    emulated_thread_free(&tracked->thread);
    if (tracked->is_gone) {
        emulation->is_tracked[tracked->slot] = false;
        emulation->channel->ring_states[tracked->slot] = RING_FREE;
    }
}

/* QEMU does not tell the plugin when a thread is killed, so the kernel is asked about each thread that has
 * little in its ring. */
static bool has_gone(const struct emulated_thread *thread, bool is_last_round)
{
    const struct perf_origin *origin = &thread->stream.origin;
    return (is_last_round || thread->ring->position.head - thread->tail < RING_WORDS / 2) &&
           tgkill(origin->pid, origin->tid, 0) != 0 && errno == ESRCH;
}

/* A thread that mostly waits takes a long time to fill a buffer, all of which would be lost if the recorder
 * were killed. So its trace is also written about once a second, while it is in a system call. */
static bool save_if_due(struct tracked_thread *tracked, uint64_t now, struct error *error)
{
    if (now < tracked->save_time || !emulated_thread_is_in_kernel(&tracked->thread))
        return true;
    tracked->save_time = now + SAVE_PERIOD;
    return emulated_thread_save(&tracked->thread, error);
}

static bool read_thread(struct emulation *emulation, struct tracked_thread *tracked, bool is_final)
{
    uint64_t now = monotonic_ns();
    if (!is_final && deadlock_is_found(&tracked->deadlock, tracked->thread.ring, now))
        tracked->was_stuck = kill(tracked->thread.stream.origin.pid, SIGKILL) == 0;
    return (tracked->thread.stream.encoder || open_thread(emulation, tracked)) &&
           emulated_thread_read(&tracked->thread, is_final, emulation->error) &&
           (is_final || emulation->request->is_snapshot || save_if_due(tracked, now, emulation->error));
}

static bool take_signal(const sigset_t *signals)
{
    return sigtimedwait(signals, NULL, &(struct timespec){0}) > 0;
}

static sigset_t snapshot_signal(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR2);
    return signals;
}

/* A snapshot is due at a hit of the trigger, on SIGUSR2, and at the end unless the trigger was hit. A thread
 * that hit it has saved its own part already. */
static bool take_snapshot_if_due(struct emulation *emulation, bool is_last_round)
{
    sigset_t request = snapshot_signal();
    uint64_t hits = emulation->setup.trigger_hits, old_hits = emulation->saved_hits;
    bool is_requested =
        ((is_last_round && !hits) || take_signal(&request)) && emulation->setup.snapshots_left;
    if (!is_requested && hits == old_hits)
        return true;
    emulation->result->snapshots += hits - old_hits + is_requested;
    emulation->setup.snapshots_left -= is_requested;
    emulation->saved_hits = hits;
    trace_output_save_ended(&emulation->setup.output);
    VEC_EACH (tracked, &emulation->threads)
        if ((is_requested || tracked->thread.stream.last_hit <= old_hits) &&
            !emulated_thread_take_snapshot(&tracked->thread, emulation->error))
            return false;
    return true;
}

/* Older threads are read first, and threads are closed only after all have been read. So even in a file
 * without times, each mapping comes before the forks and exits that followed it. */
static bool read_threads(struct emulation *emulation, bool is_last_round)
{
    if (!emulated_files_take(&emulation->files))
        return FAIL_MEMORY(emulation->error);
    if (!find_new_threads(emulation))
        return false;
    VEC_EACH (tracked, &emulation->threads)
        tracked->is_gone |= has_gone(&tracked->thread, is_last_round);
    VEC_EACH (tracked, &emulation->threads)
        if (!read_thread(emulation, tracked, tracked->is_gone || is_last_round))
            return false;
    if (emulation->request->is_snapshot && !take_snapshot_if_due(emulation, is_last_round))
        return false;
    size_t kept = 0;
    VEC_EACH (tracked, &emulation->threads) {
        if (tracked->is_gone || is_last_round)
            close_thread(emulation, tracked);
        else
            emulation->threads.items[kept++] = *tracked;
    }
    emulation->threads.count = kept;
    return perf_writer_flush(emulation->setup.output.writer, emulation->error);
}

/* The kernel counts those that have the channel attached, including a child that has no ring yet. During an
 * exec, a process has a ring but no channel. */
static bool has_processes(const struct emulation *emulation)
{
    enum { RECORDER_AND_WATCHDOG = 2 };
    struct shmid_ds status;
    if (shmctl(emulation->channel->launch.channel_id, IPC_STAT, &status) == 0 &&
        status.shm_nattch > RECORDER_AND_WATCHDOG)
        return true;
    for (size_t slot = 0; slot < CHANNEL_RINGS; slot++)
        if (emulation->channel->ring_states[slot] == RING_LIVE &&
            process_is_running(emulation->channel->rings[slot].tid))
            return true;
    return false;
}

/* As in perf, recording stops when the program's first process ends, unless it is to wait for all. The
 * signals that would have gone to the program then end the waiting. */
static bool is_over(struct emulation *emulation)
{
    sigset_t relayed = child_relayed_signals();
    if (!emulation->child.has_ended)
        return child_poll(&emulation->child) && !emulation->options->waits;
    return take_signal(&relayed) || !has_processes(emulation);
}

static bool follow_program(struct emulation *emulation)
{
    for (;;) {
        uint32_t doorbell = emulation->channel->doorbell;
        if (is_over(emulation))
            return read_threads(emulation, true);
        if (!read_threads(emulation, false))
            return false;
        channel_wait(&emulation->channel->doorbell, doorbell, POLL_MILLISECONDS);
    }
}

static void warn_of_losses(struct emulation *emulation)
{
    struct buffer *warnings = &emulation->loss_warnings;
    const char *rebuilt = emulated_files_find_stale_filter(&emulation->files);
    if (rebuilt)
        warnings_add(warnings,
                     "%s changed during the recording, so the filter may have kept the wrong code; build it "
                     "beforehand",
                     rebuilt);
    if (emulation->channel->unfit_programs)
        warnings_add(warnings,
                     "%u of the programs that ran are not traced, as %s cannot trace their architecture; "
                     "--only chooses the programs, and with them the architecture",
                     emulation->channel->unfit_programs, emulation->setup.unit.source.protocol->title);
    if (emulation->untraced_programs > MAX_WARNINGS)
        warnings_add(warnings, "%u more processes are not traced to their end",
                     emulation->untraced_programs - MAX_WARNINGS);
    if (emulation->channel->untraced_threads)
        warnings_add(warnings, "%u threads are not traced: at most %d can be at a time",
                     emulation->channel->untraced_threads, CHANNEL_RINGS);
    if (emulation->channel->foreign_threads)
        warnings_add(warnings, "threads in another PID namespace are not traced (%u of them)",
                     emulation->channel->foreign_threads);
    if (emulation->setup.unplaced_signals)
        warnings_add(warnings,
                     "QEMU did not show where %u signals struck, so the trace has an overflow at each; QEMU "
                     "9 and later show that",
                     emulation->setup.unplaced_signals);
}

static void save_warnings(struct emulation *emulation)
{
    const struct buffer *warnings = &emulation->loss_warnings;
    buffer_add(perf_writer_feature(emulation->setup.output.writer, FEATURE_WARNINGS), warnings->bytes,
               warnings->size);
    buffer_add(&emulation->result->warnings, warnings->bytes, warnings->size);
}

static void warn_of_trigger(struct emulation *emulation)
{
    const struct emulated_files *files = &emulation->files;
    if (files->trigger_problem.message[0])
        warnings_add(&emulation->result->warnings, "%s", files->trigger_problem.message);
    if (files->trigger.function && !emulation->setup.trigger_hits)
        warnings_add(&emulation->result->warnings, TRIGGER_MISSED_WARNING, emulation->request->trigger,
                     files->has_found_trigger ? "hit" : "found");
}

static bool save_endings(struct emulation *emulation)
{
    AUTO(endings_free) struct endings endings = {0};
    bool ok = true;
    for (uint32_t i = 0; i < MIN(emulation->channel->ending_count, CHANNEL_ENDINGS); i++) {
        struct shared_ending sent = emulation->channel->endings[i];
        if (sent.pid > 0)
            ok &= endings_add(&endings, (struct ending){sent.pid, sent.tid, sent.signal, sent.status});
    }
    ok &= !emulation->child.has_ended || endings_add(&endings, child_ending(&emulation->child));
    endings_write(&endings, perf_writer_feature(emulation->setup.output.writer, FEATURE_ENDINGS));
    emulation->result->crash = endings_first_crash(&endings);
    return ok || FAIL_MEMORY(emulation->error);
}

static bool fail_without_trace(const struct emulation *emulation)
{
    const struct launch *launch = &emulation->target.launch;
    const char *loss = warnings_get(&emulation->loss_warnings, 0);
    if (!emulation->has_started)
        return FAIL(emulation->error, "%s could not start %s; --qemu names another QEMU",
                    launch->settings->qemus[launch->guest], launch->file);
    if (loss)
        return FAIL(emulation->error, "nothing was recorded: %s", loss);
    return FAIL(emulation->error, "none of the %s ran, so nothing was recorded",
                emulation->request->filter && target_has_run_wanted(&emulation->target)
                    ? "code in the filter"
                    : "programs that --only names");
}

static void end_early(struct emulation *emulation)
{
    warnings_add(&emulation->loss_warnings, "recording ended early: %s", emulation->error->message);
    VEC_EACH (tracked, &emulation->threads)
        if (tracked->thread.stream.encoder)
            emulated_stream_write(&tracked->thread.stream);
}

/* If recording fails, the program still runs to its end, and the capture keeps what it has. */
static bool run(struct emulation *emulation)
{
    struct record_result *result = emulation->result;
    struct error later_error;
    bool is_whole = follow_program(emulation);
    emulation->channel->is_closed = true;
    if (!is_whole)
        end_early(emulation);
    warn_of_losses(emulation);
    if (is_whole && !result->threads) {
        perf_writer_abandon(emulation->setup.output.writer);
        is_whole = fail_without_trace(emulation);
    } else {
        emulated_files_save_lost(&emulation->files, &emulation->loss_warnings);
        save_warnings(emulation);
        warn_of_trigger(emulation);
        target_warn_of_unused_names(&emulation->target, &result->warnings);
        is_whole &= save_endings(emulation);
        result->file_size = perf_writer_size(emulation->setup.output.writer);
        is_whole &=
            perf_writer_finish(emulation->setup.output.writer, is_whole ? emulation->error : &later_error);
        if (!is_whole && access(emulation->capture_path, F_OK) == 0)
            error_prefix(emulation->error, "recording stopped early, and what was written can be decoded");
    }
    child_wait(&emulation->child);
    result->status = emulation->child.status;
    result->signal = emulation->child.signal;
    result->protocol = emulation->setup.unit.source.protocol->title;
    return is_whole;
}

/* This comes after the fork, so that the program inherits none of it. The recorder keeps each binary open. A
 * signal that is blocked is queued even if it is ignored, and one that comes after the end does no harm. */
static void prepare_recorder(const struct emulation *emulation)
{
    struct rlimit files;
    sigset_t request = snapshot_signal();
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    if (emulation->request->is_snapshot && pthread_sigmask(SIG_BLOCK, &request, NULL) == 0)
        signal(SIGUSR2, SIG_IGN);
}

static bool start_program(struct emulation *emulation)
{
    if (emulation->target.launch.is_set_id)
        warnings_add(&emulation->result->warnings, "%s does not get its set-ID privileges under QEMU",
                     emulation->target.launch.file);
    emulation->result->reads_log = emulation->target.log_reader;
    if (emulation->result->reads_log && emulation->options->before_slow_start)
        emulation->options->before_slow_start();
    if (!child_hold(&emulation->child, emulation->target.command.items, emulation->error))
        return false;
    prepare_recorder(emulation);
    return child_release(&emulation->child, emulation->error);
}

bool record_emulated(const struct record_options *request, const struct emulation_options *options,
                     struct record_result *result, struct error *error)
{
    AUTO(emulation_free)
    struct emulation emulation = {.request = request, .options = options, .result = result, .error = error};
    if (!open_channel(&emulation) ||
        !target_find(&emulation.target, &emulation.channel->launch, request->command[0], options, error) ||
        !configure_unit(&emulation) || !configure_selection(&emulation) ||
        !target_make_command(&emulation.target, request->command, error) ||
        !watchdog_start(&emulation.watchdog, emulation.channel_key, error))
        return false;
    if (open_output(&emulation) && start_program(&emulation))
        return run(&emulation);
    if (emulation.setup.output.writer)
        perf_writer_abandon(emulation.setup.output.writer);
    return false;
}
