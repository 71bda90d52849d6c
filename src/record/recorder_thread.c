#include "record/recorder_thread.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct work {
    struct recorder *recorder; /* NULL once it is closed */
    bool has_failed;
    struct error error;
    struct recorder_summary summary;
};

static void close_recorder(struct work *work)
{
    struct error later;
    if (work->recorder)
        work->has_failed |=
            !recorder_close(work->recorder, &work->summary, work->has_failed ? &later : &work->error);
    work->recorder = NULL;
}

static bool obey(struct recorder *recorder, enum recorder_order order, struct error *error)
{
    switch (order) {
    case ORDER_START: return recorder_start(recorder, error);
    case ORDER_STOP: return recorder_stop(recorder, error);
    case ORDER_SNAPSHOT: return recorder_snapshot(recorder, error);
    default: return recorder_drain(recorder, error);
    }
}

static void answer(struct recorder_thread *thread, const struct work *work)
{
    thread->has_failed = work->has_failed;
    thread->error = work->error;
    thread->summary = work->summary;
    sem_post(&thread->is_done);
}

/* With a recorder, the wait ends early when a drain is due. */
static enum recorder_order wait_for_order(struct recorder_thread *thread, struct recorder *recorder)
{
    eventfd_t rings;
    if (recorder)
        recorder_wait(recorder, thread->doorbell, UINT64_MAX);
    else
        poll(&(struct pollfd){.fd = thread->doorbell, .events = POLLIN}, 1, -1);
    return eventfd_read(thread->doorbell, &rings) == 0 ? thread->order : ORDER_NONE;
}

static void *serve(void *argument)
{
    struct recorder_thread *thread = argument;
    struct recorder_options options = *thread->options;
    struct work work = {0};
    pthread_setname_np(pthread_self(), "unspool");
    options.scope.left_out = gettid();
    work.recorder = recorder_open(&options, &work.error);
    work.has_failed = !work.recorder;
    answer(thread, &work);
    for (enum recorder_order order = ORDER_NONE; order != ORDER_FINISH;) {
        order = wait_for_order(thread, work.recorder);
        if (work.recorder && order != ORDER_FINISH)
            work.has_failed = !obey(work.recorder, order, &work.error);
        if (work.has_failed || order == ORDER_FINISH)
            close_recorder(&work);
        if (order != ORDER_NONE)
            answer(thread, &work);
    }
    return NULL;
}

static bool await_answer(struct recorder_thread *thread, struct error *error)
{
    while (sem_wait(&thread->is_done) != 0)
        continue;
    if (thread->has_failed)
        *error = thread->error;
    return !thread->has_failed;
}

/* A thread begins with its creator's mask. Returns 0 or an errno. */
static int start_without_signals(struct recorder_thread *thread)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    int failure = pthread_create(&thread->thread, NULL, serve, thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return failure;
}

static void release(struct recorder_thread *thread)
{
    if (thread->doorbell >= 0)
        close(thread->doorbell);
    sem_destroy(&thread->is_done);
}

bool recorder_thread_open(struct recorder_thread *thread, const struct recorder_options *options,
                          struct error *error)
{
    *thread = (struct recorder_thread){.options = options};
    sem_init(&thread->is_done, 0, 0);
    thread->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (thread->doorbell < 0 || (errno = start_without_signals(thread))) {
        error_set_errno(error, "cannot start the recorder's thread");
        release(thread);
        return false;
    }
    return await_answer(thread, error) || recorder_thread_order(thread, ORDER_FINISH, error);
}

bool recorder_thread_order(struct recorder_thread *thread, enum recorder_order order, struct error *error)
{
    thread->order = order;
    eventfd_write(thread->doorbell, 1);
    bool is_done = await_answer(thread, error);
    if (order == ORDER_FINISH) {
        pthread_join(thread->thread, NULL);
        release(thread);
    }
    return is_done;
}
