/* Follows the system calls that bear on the trace. */
#include "emulate/plugin/plugin.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum call {
    CALL_OTHER,
    CALL_MAP,
    CALL_UNMAP,
    CALL_SIGACTION,
    CALL_OLD_SIGACTION,
    CALL_EXEC,
    CALL_EXEC_AT,
    CALL_PRCTL,
    CALL_EXIT,
    CALL_WAIT,
    CALL_END_THREAD,
    CALL_CLONE,
    CALL_FORK,
    CALL_FUTEX,
    CALL_SHARE,
};

enum { QEMU_RETURNED_FROM_SIGNAL = -513 }; /* QEMU_ESIGRETURN in QEMU's source */

/* Each call's number on x86-64, i386, AArch64 and Arm, or -1 where there is no such call. */
static const struct {
    enum call call;
    int16_t numbers[GUEST_COUNT];
} calls[] = {
    {CALL_MAP, {9, 192, 222, 192}},         /* mmap, mmap2 */
    {CALL_SHARE, {-1, 90, -1, 90}},         /* the old mmap, whose flags are in memory */
    {CALL_UNMAP, {11, 91, 215, 91}},        /* munmap */
    {CALL_UNMAP, {25, 163, 216, 163}},      /* mremap */
    {CALL_SIGACTION, {13, 174, 134, 174}},  /* rt_sigaction */
    {CALL_OLD_SIGACTION, {-1, 67, -1, 67}}, /* sigaction */
    {CALL_EXIT, {231, 252, 94, 248}},       /* exit_group */
    {CALL_WAIT, {61, 114, 260, 114}},       /* wait4 */
    {CALL_END_THREAD, {60, 1, 93, 1}},      /* exit */
    {CALL_CLONE, {56, 120, 220, 120}},      /* clone */
    {CALL_FORK, {57, 2, -1, 2}},            /* fork */
    {CALL_FORK, {58, 190, -1, 190}},        /* vfork */
    {CALL_FUTEX, {202, 240, 98, 240}},      /* futex */
    {CALL_FUTEX, {-1, 422, -1, 422}},       /* futex_time64 */
    {CALL_SHARE, {30, 397, 196, 305}},      /* shmat */
    {CALL_SHARE, {-1, 117, -1, 117}},       /* ipc */
    {CALL_EXEC, {59, 11, 221, 11}},         /* execve */
    {CALL_EXEC_AT, {322, 358, 281, 387}},   /* execveat */
    {CALL_PRCTL, {157, 172, 167, 172}},     /* prctl */
};

static _Thread_local uint64_t arguments[CALL_ARGUMENTS];

static enum call call_of(int64_t number)
{
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        if (calls[i].numbers[plugin.process.guest] == number && number >= 0)
            return calls[i].call;
    return CALL_OTHER;
}

/* QEMU extends the sign of a 32-bit guest's values. */
static uint64_t guest_word(uint64_t value)
{
    return guest_word_size() == 4 ? (uint32_t)value : value;
}

static void note_name(void)
{
    char name[16] = "";
    prctl(PR_GET_NAME, name);
    thread_send_name(&this_thread, MESSAGE_NAME, name);
}

/* mmap2 counts its offset in pages. */
static void note_mapping(uint64_t address)
{
    code_forget(&plugin.process, address, arguments[1]);
    if (plugin.is_traced && (arguments[2] & PROT_EXEC) && !(arguments[3] & MAP_ANONYMOUS))
        code_note_mapping(&this_thread, address, arguments[1], (int)arguments[4],
                          arguments[5] * (guest_word_size() == 4 ? CODE_PAGE_SIZE : 1));
}

/* Only its parent learns how a process ends after an exec, or by a signal that dumps no core. */
static void note_wait(int32_t child, uint64_t status_at)
{
    if (child <= 0 || !status_at)
        return;
    int status = (int)load32(guest_memory(status_at));
    if (WIFEXITED(status))
        ending_send(plugin.process.channel, (struct shared_ending){child, .status = WEXITSTATUS(status)});
    if (WIFSIGNALED(status))
        ending_send(plugin.process.channel, (struct shared_ending){child, .signal = WTERMSIG(status)});
}

/* QEMU makes a vfork as a fork. */
static bool starts_thread(enum call call)
{
    return call == CALL_CLONE && (arguments[0] & (CLONE_VM | CLONE_VFORK)) == CLONE_VM;
}

/* The child of a plain vfork gets no stack of its own. */
static bool spawns(enum call call)
{
    return call == CALL_CLONE && (arguments[0] & CLONE_VM) && (arguments[0] & CLONE_VFORK) && arguments[1];
}

static bool shares_memory(enum call call)
{
    return call == CALL_SHARE || (call == CALL_MAP && (arguments[3] & MAP_SHARED)) || starts_thread(call);
}

void syscall_begins(unsigned cpu, int64_t number, const uint64_t given[CALL_ARGUMENTS])
{
    struct source_thread *thread = attached_thread();
    for (size_t i = 0; i < CALL_ARGUMENTS; i++)
        arguments[i] = guest_word(given[i]);
    /* Updating the clock here ensures that any thread which this call wakes gets a later time. */
    thread_read_clock(thread);
    thread->batch_left = 0;
    enum call call = call_of(number);
    if (shares_memory(call))
        counter_use_hooks();
    if (spawns(call))
        spawn_begins();
    switch (call) {
    case CALL_EXEC: exec_follow(AT_FDCWD, arguments[0], arguments[1], arguments[2]); break;
    case CALL_EXEC_AT: exec_follow((int)arguments[0], arguments[1], arguments[2], arguments[3]); break;
    case CALL_EXIT:
        spawn_child_ends();
        ending_send(plugin.process.channel,
                    (struct shared_ending){getpid(), .status = (uint8_t)arguments[0]});
        forks_exclude(cpu);
        break;
    case CALL_FORK:
    case CALL_END_THREAD: forks_exclude(cpu); break;
    case CALL_CLONE:
        forks_exclude(cpu);
        thread->ring->activity = ACTIVITY_CLONE;
        break;
    case CALL_FUTEX: thread->ring->activity = ACTIVITY_FUTEX; break;
    default: break;
    }
}

void syscall_ends(int64_t number, int64_t result)
{
    enum call call = call_of(number);
    if (starts_thread(call) && result > 0)
        forks_await_thread();
    attached_thread()->ring->activity = ACTIVITY_OTHER;
    if (call == CALL_CLONE || call == CALL_FORK || call == CALL_END_THREAD || call == CALL_EXIT)
        forks_allow();
    if (spawns(call) && result != 0)
        spawn_await_child((pid_t)result);
    if (call == CALL_EXEC || call == CALL_EXEC_AT)
        exec_note_failure(&plugin.process);
    if (result == QEMU_RETURNED_FROM_SIGNAL)
        signal_note_return();
    if (result < 0 && result >= -4095)
        return;
    switch (call) {
    case CALL_MAP: note_mapping(guest_word((uint64_t)result)); break;
    case CALL_UNMAP: code_forget(&plugin.process, arguments[0], arguments[1]); break;
    case CALL_SIGACTION:
    case CALL_OLD_SIGACTION:
        signal_note_action(arguments[0], arguments[1], call == CALL_OLD_SIGACTION);
        break;
    case CALL_WAIT: note_wait((int32_t)result, arguments[1]); break;
    case CALL_PRCTL:
        if (arguments[0] == PR_SET_NAME)
            note_name();
        break;
    default: break;
    }
}
