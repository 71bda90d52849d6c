/* Keeps track of QEMU's processes and threads with ptrace, and reads the log in between. */
#include "emulate/log/log.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/timerfd.h>
#include <sys/wait.h>

static void *new_zeroed(size_t size)
{
    void *memory = calloc(1, size);
    require_memory(memory);
    return memory;
}

static struct logged_process *process_new(const struct log_reader *reader, pid_t pid)
{
    struct logged_process *process = new_zeroed(sizeof *process);
    process->source =
        (struct source_process){.channel = reader->channel,
                                .pid = pid,
                                .memory = open(text_printf("/proc/%d/mem", pid).text, O_RDONLY | O_CLOEXEC),
                                .guest_base = LOG_GUEST_BASE,
                                .code_version = 1,
                                .code_lock = PTHREAD_MUTEX_INITIALIZER};
    /* A descriptor that fails to read stands in, because -1 would mean this process's own memory. */
    if (process->source.memory < 0)
        process->source.memory = INT_MAX;
    return process;
}

static void process_release(struct logged_process *process)
{
    if (--process->users)
        return;
    close(process->source.memory);
    code_free(&process->source);
    VEC_FREE(&process->cpus);
    buffer_free(&process->partial_line);
    map_free(&process->sizes);
    map_free(&process->new_addresses);
    map_free(&process->blocks);
    map_free(&process->stops);
    free(process);
}

static void set_thread(struct log_reader *reader, pid_t tid, struct logged_thread *thread)
{
    uint64_t *slot = map_at(&reader->threads, (uint32_t)tid);
    require_memory(slot);
    *slot = (uintptr_t)thread;
}

static struct logged_thread *thread_new(struct log_reader *reader, struct logged_process *process, pid_t tid)
{
    struct logged_thread *thread = new_zeroed(sizeof *thread);
    *thread = (struct logged_thread){.source.ring = &unread_ring, .tid = tid, .process = process};
    process->users++;
    set_thread(reader, tid, thread);
    return thread;
}

static void thread_remove(struct log_reader *reader, pid_t tid)
{
    struct logged_thread *thread = reader_thread(reader, tid);
    if (!thread)
        return;
    log_end_thread(thread);
    addresses_close(&thread->source);
    VEC_EACH (cpu, &thread->process->cpus)
        *cpu = *cpu == thread ? NULL : *cpu;
    process_release(thread->process);
    free(thread);
    set_thread(reader, tid, NULL);
}

static void copy_map(struct map *copy, const struct map *original)
{
    MAP_EACH (slot, original)
        require_memory(map_add(copy, map_slot_key(slot), slot->value));
}

/* The child has its parent's translations, and the CPU of the thread that forked. */
static struct logged_thread *fork_process(struct log_reader *reader, struct logged_thread *parent, pid_t pid)
{
    const struct logged_process *old = parent->process;
    struct logged_process *process = process_new(reader, pid);
    struct logged_thread *thread = thread_new(reader, process, pid);
    if (!old->is_emulating)
        return thread;
    process->is_emulating = true;
    process->is_traced = old->is_traced;
    process->source.guest = old->source.guest;
    code_inherit(&process->source, &old->source);
    copy_map(&process->sizes, &old->sizes);
    copy_map(&process->blocks, &old->blocks);
    if (!parent->source.process)
        thread_attach(&parent->source, &parent->process->source, parent->tid);
    thread->source = thread_prepare_fork(&parent->source);
    thread_attach(&thread->source, &process->source, pid);
    thread->source.ring->is_fork_of_threads = old->users > THIS_AND_QEMUS_OWN;
    thread->source.ring->activity = ACTIVITY_UNKNOWN_CALL;
    return thread;
}

static void resume(const struct logged_thread *thread, int signal)
{
    ptrace(thread->is_watched || thread->awaits_result ? PTRACE_SYSCALL : PTRACE_CONT, thread->tid, 0,
           signal);
}

static unsigned long event_message(pid_t tid)
{
    unsigned long message = 0;
    ptrace(PTRACE_GETEVENTMSG, tid, 0, &message);
    return message;
}

/* A new thread or process stops as it begins, and may have done so already. */
static void start_child(struct log_reader *reader, struct logged_thread *parent, bool is_thread)
{
    pid_t tid = (pid_t)event_message(parent->tid);
    uint64_t *has_stopped = map_at(&reader->early, (uint32_t)tid);
    int status = 0;
    require_memory(has_stopped);
    if (!tid || (!*has_stopped && (waitpid(tid, &status, __WALL) != tid || !WIFSTOPPED(status))))
        return;
    *has_stopped = false;
    struct logged_thread *child =
        is_thread ? thread_new(reader, parent->process, tid) : fork_process(reader, parent, tid);
    child->is_watched = child->process->is_traced;
    resume(child, 0);
}

/* Whichever thread made the exec has the process's id afterwards. */
static struct logged_thread *restart_process(struct log_reader *reader, pid_t pid)
{
    thread_remove(reader, (pid_t)event_message(pid));
    thread_remove(reader, pid);
    return thread_new(reader, process_new(reader, pid), pid);
}

static void note_fatal_signal(struct logged_thread *thread, int status)
{
    const struct logged_process *process = thread->process;
    if (!WIFSIGNALED(status) || WTERMSIG(status) != thread->last_signal || !thread->has_signal)
        return;
    thread->source.ring->fatal_signal = thread->last_signal;
    ending_send(process->source.channel,
                (struct shared_ending){process->source.pid, thread->tid, .signal = thread->last_signal});
}

static void stop_at_call(struct log_reader *reader, struct logged_thread *thread)
{
    struct __ptrace_syscall_info info;
    if (ptrace(PTRACE_GET_SYSCALL_INFO, thread->tid, sizeof info, &info) <= 0)
        return;
    if (info.op != PTRACE_SYSCALL_INFO_EXIT)
        thread->latest_call = info.op == PTRACE_SYSCALL_INFO_SECCOMP ? info.seccomp.nr : info.entry.nr;
    if (info.op == PTRACE_SYSCALL_INFO_SECCOMP) {
        thread->call = info;
        call_begins(reader, thread);
    } else if (info.op == PTRACE_SYSCALL_INFO_EXIT && thread->awaits_result) {
        thread->awaits_result = false;
        call_ends(reader, thread, info.exit.rval);
    } else if (info.op == PTRACE_SYSCALL_INFO_ENTRY && info.entry.nr == SYS_write &&
               info.entry.args[0] == (uint64_t)reader->descriptor) {
        thread->is_watched = log_inspect_write(thread, info.entry.args[1], info.entry.args[2]);
    }
}

static void stop_at_signal(struct log_reader *reader, struct logged_thread *thread, int signal)
{
    respite_consider_signal(reader, thread, signal);
    call_complete_write(reader, thread);
    if (signal == SIGABRT)
        process_note_abort(thread->process);
}

static void handle_stop(struct log_reader *reader, struct logged_thread *thread, int status)
{
    enum { AT_SYSTEM_CALL = SIGTRAP | 0x80 };
    int signal = WSTOPSIG(status), event = status >> 16;
    if (event)
        respite_restore_mask(thread);
    if (event == PTRACE_EVENT_STOP && signal != SIGTRAP) { /* by job control */
        ptrace(PTRACE_LISTEN, thread->tid, 0, 0);
        return;
    }
    if (event == PTRACE_EVENT_SECCOMP || signal == AT_SYSTEM_CALL)
        stop_at_call(reader, thread);
    else if (event == PTRACE_EVENT_FORK || event == PTRACE_EVENT_VFORK || event == PTRACE_EVENT_CLONE)
        start_child(reader, thread, event == PTRACE_EVENT_CLONE);
    else if (event == PTRACE_EVENT_EXEC)
        thread = restart_process(reader, thread->tid);
    else if (event == PTRACE_EVENT_EXIT)
        note_fatal_signal(thread, (int)event_message(thread->tid));
    else if (!event)
        stop_at_signal(reader, thread, signal);
    resume(thread, event || signal == AT_SYSTEM_CALL ? 0 : signal);
}

/* A thread that has ended is reaped only after all has been said of it, because the recorder then closes its
 * ring. */
static void handle_event(struct log_reader *reader, const siginfo_t *event)
{
    pid_t tid = event->si_pid;
    struct logged_thread *thread = reader_thread(reader, tid);
    bool has_exited = event->si_code == CLD_EXITED;
    int status;
    log_read(reader);
    if (has_exited || event->si_code == CLD_KILLED || event->si_code == CLD_DUMPED) {
        if (thread && tid == thread->process->source.pid)
            ending_send(reader->channel,
                        (struct shared_ending){tid, .signal = has_exited ? 0 : event->si_status,
                                               .status = has_exited ? event->si_status : 0});
        thread_remove(reader, tid);
        waitpid(tid, &status, __WALL);
    } else if (waitpid(tid, &status, __WALL | WNOHANG) == tid && WIFSTOPPED(status)) {
        if (thread)
            handle_stop(reader, thread, status);
        else
            require_memory(map_add(&reader->early, (uint32_t)tid, 1));
    }
}

/* Waking the reader for each line would cost more than the line does. So while the log flows, it is read at
 * intervals. */
static void wait_for_more(const struct log_reader *reader, int signals, bool log_flows)
{
    struct pollfd sources[] = {{signals, .events = POLLIN},
                               {reader->respite_timer, .events = POLLIN},
                               {reader->socket, .events = POLLIN}};
    struct signalfd_siginfo ignored;
    ppoll(sources, COUNT_OF(sources) - log_flows, log_flows ? &(struct timespec){.tv_nsec = 100000} : NULL,
          NULL);
    while (sources[0].revents && read(signals, &ignored, sizeof ignored) < 0 && errno == EINTR)
        continue;
}

void tracer_run(struct log_reader *reader, pid_t first)
{
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &children, NULL);
    int signals = signalfd(-1, &children, SFD_NONBLOCK);
    reader->respite_timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK);
    thread_new(reader, process_new(reader, first), first);
    for (siginfo_t event = {0}; waitid(P_ALL, 0, &event, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0;
         event.si_pid = 0) {
        respites_check(reader);
        if (event.si_pid)
            handle_event(reader, &event);
        else
            wait_for_more(reader, signals, log_read(reader));
    }
}
