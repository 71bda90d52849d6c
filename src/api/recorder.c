/* The public recorder, with which a program may record itself. The recorder runs on a thread of its own,
 * which does all the work and is excluded from the trace, so the recording does not record itself. The public
 * functions send that thread a request and wait for its reply.
 *
 * The first failure ends the recording, and every later request reports that same failure. */
#include "record/recorder.h"
#include "api/capture.h"
#include "base/output_file.h"
#include "record/live/kept_trace.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum request { REQUEST_NONE, REQUEST_START, REQUEST_STOP, REQUEST_SNAPSHOT, REQUEST_TAKE, REQUEST_FINISH };

struct reply {
    bool has_failed;
    struct error error;
    struct record_result result; /* once the recording has finished */
};

struct unspool_recorder {
    pid_t owner; /* a forked child has the handle, but not the thread */
    bool has_finished;
    pthread_t thread;
    struct record_options options; /* what they point to is valid only while opening */
    _Atomic enum request request;
    int has_request; /* an eventfd, so that the thread can wait for it and the ring buffers at once */
    sem_t has_reply;
    struct reply reply;     /* the thread writes it only while its owner waits for `has_reply` */
    struct kept_trace kept; /* if there is no file; the same goes for its last take */
};

static bool carry_out(struct unspool_recorder *handle, struct recorder *recorder, enum request request,
                      struct error *error)
{
    switch (request) {
    case REQUEST_NONE: return recorder_drain(recorder, error);
    case REQUEST_START: return recorder_start(recorder, error);
    case REQUEST_STOP: return recorder_stop(recorder, error);
    case REQUEST_SNAPSHOT: return recorder_snapshot(recorder, error);
    case REQUEST_TAKE: return recorder_stop(recorder, error) && kept_trace_take(&handle->kept, error);
    default: return true;
    }
}

/* While there is a recorder, this returns REQUEST_NONE whenever a drain is due. */
static enum request wait_for_request(struct unspool_recorder *handle, struct recorder *recorder)
{
    eventfd_t count;
    if (recorder)
        recorder_wait(recorder, handle->has_request, UINT64_MAX);
    else
        poll(&(struct pollfd){.fd = handle->has_request, .events = POLLIN}, 1, -1);
    return eventfd_read(handle->has_request, &count) == 0 ? handle->request : REQUEST_NONE;
}

static void send_reply(struct unspool_recorder *handle, const struct reply *reply)
{
    handle->reply = *reply;
    sem_post(&handle->has_reply);
}

static void *serve(void *argument)
{
    struct unspool_recorder *handle = argument;
    struct reply state = {0};
    struct error later;
    pthread_setname_np(pthread_self(), "unspool");
    handle->options.excluded_thread = gettid();
    struct recorder *recorder = recorder_open(&handle->options, &state.error);
    state.has_failed = !recorder;
    send_reply(handle, &state);
    for (enum request request = REQUEST_NONE; request != REQUEST_FINISH;) {
        request = wait_for_request(handle, recorder);
        state.has_failed = !recorder || !carry_out(handle, recorder, request, &state.error);
        if (recorder && (state.has_failed || request == REQUEST_FINISH)) {
            state.has_failed |=
                !recorder_close(recorder, &state.result, state.has_failed ? &later : &state.error);
            recorder = NULL;
        }
        if (request != REQUEST_NONE)
            send_reply(handle, &state);
    }
    return NULL;
}

static bool await_reply(struct unspool_recorder *recorder, struct unspool_error *error)
{
    while (sem_wait(&recorder->has_reply) != 0)
        continue;
    return !recorder->reply.has_failed || api_fail(error, &recorder->reply.error);
}

static void release(struct unspool_recorder *recorder)
{
    if (recorder->has_request >= 0)
        close(recorder->has_request);
    sem_destroy(&recorder->has_reply);
}

/* Has the thread carry out a request, and waits for it. The last request must be REQUEST_FINISH. */
static bool ask(struct unspool_recorder *recorder, enum request what, struct unspool_error *error)
{
    if (recorder->owner != getpid())
        return api_refuse(error, UNSPOOL_ERROR_ARGUMENT,
                          "the recorder belongs to the process that opened it");
    if (recorder->has_finished)
        return api_refuse(error, UNSPOOL_ERROR_ARGUMENT, "the recorder has finished");
    recorder->has_finished = what == REQUEST_FINISH;
    recorder->request = what;
    eventfd_write(recorder->has_request, 1);
    bool ok = await_reply(recorder, error);
    if (recorder->has_finished) {
        pthread_join(recorder->thread, NULL);
        release(recorder);
    }
    return ok;
}

/* The thread inherits a mask that blocks every signal, so the program's handlers never run on it. */
static bool start_thread(struct unspool_recorder *recorder, struct unspool_error *error)
{
    sem_init(&recorder->has_reply, 0, 0);
    sigset_t before = block_signals();
    recorder->has_request = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    int failure =
        recorder->has_request < 0 ? errno : pthread_create(&recorder->thread, NULL, serve, recorder);
    restore_signals(&before);
    if (!failure)
        return await_reply(recorder, error) || ask(recorder, REQUEST_FINISH, error);
    release(recorder);
    struct error cause;
    errno = failure;
    return FAIL_ERRNO(&cause, "cannot start the recorder's thread") || api_fail(error, &cause);
}

static bool begin(struct unspool_recorder *recorder, const char *path,
                  const struct unspool_recorder_options *given, struct unspool_error *error)
{
    struct unspool_recorder_options options;
    if (!api_take_options(&options, sizeof options, given, "unspool_recorder_options", error) ||
        !api_check_flags(options.flags, UNSPOOL_RECORDER_SNAPSHOTS | UNSPOOL_RECORDER_IN_MEMORY, error))
        return false;
    if (options.pid < 0 || options.tid < 0)
        return api_refuse(error, UNSPOOL_ERROR_ARGUMENT, "pid and tid cannot be negative");
    if (options.tid && (options.pid || options.cpus))
        return api_refuse(error, UNSPOOL_ERROR_ARGUMENT, "tid goes with neither pid nor cpus");
    if (!path && !(options.flags & UNSPOOL_RECORDER_IN_MEMORY))
        return api_refuse(error, UNSPOOL_ERROR_ARGUMENT,
                          "unspool_recorder_open needs path != NULL, or UNSPOOL_RECORDER_IN_MEMORY");
    if ((options.flags & UNSPOOL_RECORDER_IN_MEMORY) &&
        (path || (options.flags & UNSPOOL_RECORDER_SNAPSHOTS)))
        return api_refuse(error, UNSPOOL_ERROR_ARGUMENT,
                          "UNSPOOL_RECORDER_IN_MEMORY goes with neither a path nor snapshots");
    kept_trace_open(&recorder->kept);
    recorder->owner = getpid();
    pid_t pid = options.pid || options.tid || options.cpus ? options.pid : recorder->owner, tid = options.tid;
    struct short_text name = text_printf("libunspool %s", unspool_version());
    struct short_text program = text_printf("/proc/%d/exe", pid ? pid : tid);
    recorder->options = (struct record_options){.output = path ? path : "/dev/null",
                                                .tap = path ? NULL : &recorder->kept.tap,
                                                .pids = {&pid, pid != 0, 1},
                                                .tids = {&tid, tid != 0, 1},
                                                .cpus = options.cpus,
                                                .per_thread = tid != 0,
                                                .event = options.event,
                                                .filter = options.filter,
                                                .executable = pid || tid ? program.text : NULL,
                                                .is_snapshot = options.flags & UNSPOOL_RECORDER_SNAPSHOTS,
                                                .aux_size = options.ring_size,
                                                .build_id_cache = options.build_id_cache,
                                                .recorder = name.text};
    return start_thread(recorder, error);
}

struct unspool_recorder *unspool_recorder_open(const char *path,
                                               const struct unspool_recorder_options *options,
                                               struct unspool_error *error)
{
    struct unspool_recorder *recorder = calloc(1, sizeof *recorder);
    if (recorder ? begin(recorder, path, options, error) : api_lack_memory(error))
        return recorder;
    if (recorder)
        kept_trace_close(&recorder->kept);
    free(recorder);
    return NULL;
}

bool unspool_recorder_start(struct unspool_recorder *recorder, struct unspool_error *error)
{
    return API_REQUIRE(error, recorder != NULL) && ask(recorder, REQUEST_START, error);
}

bool unspool_recorder_stop(struct unspool_recorder *recorder, struct unspool_error *error)
{
    return API_REQUIRE(error, recorder != NULL) && ask(recorder, REQUEST_STOP, error);
}

bool unspool_recorder_snapshot(struct unspool_recorder *recorder, struct unspool_error *error)
{
    if (!API_REQUIRE(error, recorder != NULL))
        return false;
    return recorder->options.is_snapshot
               ? ask(recorder, REQUEST_SNAPSHOT, error)
               : api_refuse(error, UNSPOOL_ERROR_ARGUMENT, "a snapshot needs UNSPOOL_RECORDER_SNAPSHOTS");
}

bool unspool_recorder_take(struct unspool_recorder *recorder, struct unspool_trace *trace, size_t size,
                           struct unspool_error *error)
{
    if (!API_REQUIRE(error, recorder != NULL))
        return false;
    if (!recorder->options.tap)
        return api_refuse(error, UNSPOOL_ERROR_ARGUMENT, "taking trace needs UNSPOOL_RECORDER_IN_MEMORY");
    if (!ask(recorder, REQUEST_TAKE, error))
        return false;
    const struct kept_trace *kept = &recorder->kept;
    if (trace && kept->ring_count > 1)
        return api_refuse(
            error, UNSPOOL_ERROR_ARGUMENT,
            "the trace is from %zu CPUs, so it is not one stream; trace one thread, or open it as a capture",
            kept->ring_count);
    const struct unspool_trace result = {kept->bytes.bytes, kept->bytes.size, kept->losses};
    api_give(trace, size, &result, sizeof result);
    return true;
}

struct unspool_capture *unspool_recorder_open_capture(const struct unspool_recorder *recorder,
                                                      const struct unspool_capture_options *options,
                                                      struct unspool_error *error)
{
    if (!API_REQUIRE(error, recorder != NULL))
        return NULL;
    const struct buffer *taken = &recorder->kept.capture;
    if (!taken->size) {
        api_refuse(error, UNSPOOL_ERROR_ARGUMENT, "nothing has been taken from the recorder");
        return NULL;
    }
    void *copy = malloc(taken->size);
    if (!copy) {
        api_lack_memory(error);
        return NULL;
    }
    memcpy(copy, taken->bytes, taken->size);
    struct unspool_capture *capture = unspool_capture_open_memory(copy, taken->size, options, error);
    if (capture)
        capture->own_bytes = copy;
    else
        free(copy);
    return capture;
}

bool unspool_recorder_finish(struct unspool_recorder *recorder, struct unspool_recording *recording,
                             size_t size, struct unspool_error *error)
{
    if (!API_REQUIRE(error, recorder != NULL))
        return false;
    bool is_whole = ask(recorder, REQUEST_FINISH, error);
    const struct record_result *summary = &recorder->reply.result;
    const struct unspool_recording result = {.file_bytes = summary->file_size,
                                             .trace_bytes = summary->trace_size,
                                             .losses = summary->losses,
                                             .snapshots = summary->snapshots};
    api_give(recording, size, &result, sizeof result);
    return is_whole;
}

const char *unspool_recorder_get_warning(const struct unspool_recorder *recorder, size_t index)
{
    return recorder && recorder->has_finished ? warnings_get(&recorder->reply.result.warnings, index) : NULL;
}

void unspool_recorder_close(struct unspool_recorder *recorder)
{
    if (!recorder)
        return;
    ask(recorder, REQUEST_FINISH, NULL);
    buffer_free(&recorder->reply.result.warnings);
    /* In a forked child, the thread may have been halfway through changing this. */
    if (recorder->owner == getpid())
        kept_trace_close(&recorder->kept);
    free(recorder);
}
