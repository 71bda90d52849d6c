/* Gives the child of a fork a ring of its own, and makes QEMU survive the fork of a program with threads.
 *
 * Only the thread that forks goes on in the child. A lock that another thread held at that moment stays
 * locked for ever, and QEMU guards only some of its locks against that. It also leaves the other threads'
 * CPUs registered with its plugin code, and aborts when a new thread gets the number of one of them. The
 * remedies for these use QEMU's own symbols, and do nothing where it exports none. The recorder then notices
 * the failure (emulate/deadlock.h). */
#include "emulate/plugin/plugin.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>

enum { MAX_PAUSES = 10000, PAUSE_MICROSECONDS = 100 };

/* Starting or ending a thread holds a lock of QEMU's while it waits for others, which a fork takes. */
static pthread_mutex_t lifecycle_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_key_t lifecycle_key;

/* These are guarded by that lock. */
static unsigned forking_cpu, clone_count, attached_before;
static bool had_threads;
static struct source_thread child_thread;
static VEC(void *) vanished_cpus;

static void unlock_at_thread_end(void *lock)
{
    pthread_mutex_unlock(lock);
}

void forks_exclude(unsigned cpu)
{
    pthread_mutex_lock(&lifecycle_lock);
    pthread_setspecific(lifecycle_key, &lifecycle_lock);
    forking_cpu = cpu;
    clone_count++;
    attached_before = plugin.attached_count;
}

/* A thread is recorded when it first runs, so waiting for that keeps threads in their order of creation.
 * Also, in later versions it is the new thread in which QEMU aborts, and until then the ring must go on
 * saying that a thread is being started. */
void forks_await_thread(void)
{
    for (int pauses = 0; plugin.is_traced && plugin.attached_count == attached_before && pauses < MAX_PAUSES;
         pauses++)
        usleep(PAUSE_MICROSECONDS);
}

/* In a child, this is the first moment at which QEMU's plugin code may be called. */
void forks_allow(void)
{
    void (*unregister)(void *cpu) =
        vanished_cpus.count ? dlsym(RTLD_DEFAULT, "qemu_plugin_vcpu_exit_hook") : NULL;
    for (size_t i = 0; unregister && i < vanished_cpus.count; i++)
        unregister(vanished_cpus.items[i]);
    vanished_cpus.count = 0;
    pthread_setspecific(lifecycle_key, NULL);
    pthread_mutex_unlock(&lifecycle_lock);
}

/* The state follows the thread's name, which is in parentheses, and the flags come six fields later. */
struct task_status task_status_of(pid_t tid)
{
    char text[256] = "";
    struct task_status status = {0};
    int descriptor = open(text_printf("/proc/%d/task/%d/stat", tid, tid).text, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return status;
    const char *field = read(descriptor, text, sizeof text - 1) > 0 ? strrchr(text, ')') : NULL;
    close(descriptor);
    status.state = field ? field[2] : 0;
    for (int blanks = 0; field && blanks < 7; blanks++)
        field = strchr(field + 1, ' ');
    status.flags = field ? strtoul(field, NULL, 10) : 0;
    return status;
}

static bool is_busy(pid_t tid)
{
    char state = task_status_of(tid).state;
    return state == 'R' || state == 'D';
}

/* Returns whether any other thread is running. */
static bool look_at_threads(void)
{
    DIR *tasks = opendir("/proc/self/task");
    bool any_is_busy = false;
    unsigned count = 0;
    for (const struct dirent *task; tasks && (task = readdir(tasks));) {
        pid_t tid = (pid_t)strtol(task->d_name, NULL, 10);
        count += tid != 0;
        any_is_busy = any_is_busy || (tid && tid != gettid() && is_busy(tid));
    }
    if (tasks)
        closedir(tasks);
    had_threads = count > THIS_AND_QEMUS_OWN;
    return had_threads && any_is_busy;
}

/* QEMU has stopped the threads that run guest code. One that is in a system call may hold a lock, until it
 * either blocks in the kernel or comes back and is stopped too. */
static void before_fork(void)
{
    for (int pauses = 0; look_at_threads() && pauses < MAX_PAUSES; pauses++)
        usleep(PAUSE_MICROSECONDS);
    pthread_mutex_lock(&plugin.process.code_lock);
    child_thread = thread_prepare_fork(attached_thread());
}

static void after_fork_in_parent(void)
{
    pthread_mutex_unlock(&plugin.process.code_lock);
}

/* A CPU's number is at most that of the threads that were ever started. */
static void find_vanished_cpus(void)
{
    void *(*cpu_numbered)(int number) = dlsym(RTLD_DEFAULT, "qemu_get_cpu");
    for (unsigned number = 0; cpu_numbered && number <= clone_count; number++) {
        void *cpu = number == forking_cpu ? NULL : cpu_numbered((int)number);
        if (cpu && !VEC_PUSH(&vanished_cpus, cpu))
            return;
    }
}

/* A thread that wakes from a system call takes the lock on the table of descriptors, so waiting does not keep
 * that one free. Later versions of QEMU look after it themselves. */
static void free_descriptor_lock(void)
{
    pthread_mutex_t *lock = qemu_plugin_version == 1 ? dlsym(RTLD_DEFAULT, "target_fd_trans_lock") : NULL;
    if (lock)
        pthread_mutex_init(lock, NULL);
}

static void after_fork_in_child(void)
{
    pthread_mutex_unlock(&plugin.process.code_lock);
    plugin.process.pid = getpid();
    this_thread = child_thread;
    attached_thread()->ring->is_fork_of_threads = had_threads;
    counter_after_fork();
    if (had_threads) {
        find_vanished_cpus();
        free_descriptor_lock();
    }
}

void forks_watch(void)
{
    pthread_key_create(&lifecycle_key, unlock_at_thread_end);
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}
