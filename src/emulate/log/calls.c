/* Handles the system calls at which QEMU is stopped. They are QEMU's own, with the host's addresses, though
 * most are made for the guest. */
#include "emulate/log/log.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <sys/user.h>

enum { NO_CALL = -1, CHANGED_ARGUMENTS = 3 };

#ifdef __x86_64__
enum { SYSTEM_CALL_SIZE = 2 };
#else
enum { SYSTEM_CALL_SIZE = 4 };
#endif

/* Makes a thread that is stopped before a system call make another one. With NO_CALL it makes none, and gets
 * the first argument as the result. */
static void change_call(pid_t tid, int number, const uint64_t arguments[CHANGED_ARGUMENTS])
{
    struct user_regs_struct registers;
    struct iovec all = {&registers, sizeof registers};
    if (ptrace(PTRACE_GETREGSET, tid, NT_PRSTATUS, &all) != 0)
        return;
#ifdef __x86_64__
    registers.orig_rax = (uint64_t)(int64_t)number;
    *(number == NO_CALL ? &registers.rax : &registers.rdi) = arguments[0];
    registers.rsi = arguments[1];
    registers.rdx = arguments[2];
#else
    memcpy(registers.regs, arguments, CHANGED_ARGUMENTS * sizeof *arguments);
    ptrace(PTRACE_SETREGSET, tid, NT_ARM_SYSTEM_CALL, &(struct iovec){&number, sizeof number});
#endif
    ptrace(PTRACE_SETREGSET, tid, NT_PRSTATUS, &all);
}

/* Makes a thread that is stopped after a system call go back and make a second one. */
static void call_again(pid_t tid, int number, const uint64_t arguments[CHANGED_ARGUMENTS])
{
    struct user_regs_struct registers;
    struct iovec all = {&registers, sizeof registers};
    if (ptrace(PTRACE_GETREGSET, tid, NT_PRSTATUS, &all) != 0)
        return;
#ifdef __x86_64__
    registers.rip -= SYSTEM_CALL_SIZE;
    registers.rax = (uint64_t)number;
    registers.rdi = arguments[0];
    registers.rsi = arguments[1];
    registers.rdx = arguments[2];
#else
    registers.pc -= SYSTEM_CALL_SIZE;
    registers.regs[8] = (uint64_t)number;
    memcpy(registers.regs, arguments, CHANGED_ARGUMENTS * sizeof *arguments);
#endif
    ptrace(PTRACE_SETREGSET, tid, NT_PRSTATUS, &all);
}

/* Returns the size of the write to the log that a signal has interrupted, or 0. The registers are changed as
 * if the write had succeeded. AArch64's kernel has already wound them back to before the call. */
static size_t finish_in_registers(const struct log_reader *reader, const struct logged_thread *thread,
                                  struct user_regs_struct *registers, uint64_t *text_at)
{
#ifdef __x86_64__
    enum { INTERRUPTED = -512 }; /* ERESTARTSYS */
    (void)thread;
    if (registers->orig_rax != SYS_write || registers->rdi != (uint64_t)reader->descriptor ||
        (int64_t)registers->rax != INTERRUPTED)
        return 0;
    *text_at = registers->rsi;
    return registers->rax = registers->rdx;
#else
    const uint32_t system_call = 0xd4000001;
    uint32_t next;
    if (registers->regs[8] != SYS_write || registers->regs[0] != (uint64_t)reader->descriptor ||
        !process_read(thread->process, registers->pc, &next, sizeof next) || next != system_call)
        return 0;
    registers->pc += sizeof next;
    *text_at = registers->regs[1];
    return registers->regs[0] = registers->regs[2];
#endif
}

void call_complete_write(const struct log_reader *reader, struct logged_thread *thread)
{
    struct user_regs_struct registers;
    struct iovec all = {&registers, sizeof registers};
    uint64_t text_at = 0;
    size_t size = ptrace(PTRACE_GETREGSET, thread->tid, NT_PRSTATUS, &all) == 0
                      ? finish_in_registers(reader, thread, &registers, &text_at)
                      : 0;
    AUTO_FREE char *text = size ? malloc(size) : NULL;
    if (!text || !process_read(thread->process, text_at, text, size) ||
        ptrace(PTRACE_SETREGSET, thread->tid, NT_PRSTATUS, &all) != 0 || reader->channel->is_closed)
        return;
    thread->is_watched = thread->is_watched && log_inspect_write(thread, text_at, size);
    log_take(thread->process, text, size);
}

/* A string that cannot be read is empty, and one that is too long is cut. */
static struct short_text read_string(const struct logged_process *process, uint64_t address)
{
    struct short_text string;
    string.text[MAX(pread(process->source.memory, string.text, sizeof string.text - 1, (off_t)address), 0)] =
        0;
    return string;
}

static void open_log(const struct log_reader *reader, struct logged_thread *thread, const uint64_t *arguments)
{
    struct logged_process *process = thread->process;
    struct short_text path = read_string(process, arguments[1]);
    const char *digits = path.text + strlen(LOG_NAME_START);
    if (strncmp(path.text, LOG_NAME_START, strlen(LOG_NAME_START)) != 0 ||
        (unsigned)(digits[0] - '0') >= GUEST_COUNT)
        return;
    process->is_emulating = true;
    process->source.guest = (enum guest)(digits[0] - '0');
    process->is_traced = thread->is_watched = digits[1] == '1';
    thread_attach(&thread->source, &process->source, thread->tid);
    change_call(thread->tid, NO_CALL,
                (const uint64_t[]){(uint64_t)reader->descriptor, arguments[1], arguments[2]});
}

/* A range of descriptors around the log is closed in two calls. This is the one for those below it, and
 * call_ends makes the other. */
static void spare_log(const struct log_reader *reader, struct logged_thread *thread,
                      const uint64_t *arguments)
{
    uint32_t log = (uint32_t)reader->descriptor, first = (uint32_t)arguments[0],
             last = (uint32_t)arguments[1];
    if (first > log || last < log)
        return;
    if (first < log)
        change_call(thread->tid, SYS_close_range, (const uint64_t[]){first, log - 1, arguments[2]});
    else
        change_call(thread->tid, NO_CALL, (const uint64_t[]){0, last, arguments[2]});
    thread->awaits_result = last > log;
}

typedef VEC(uint64_t) pointer_list;

/* Reads an array of pointers, with the NULL that ends it. */
static bool read_pointers(const struct logged_process *process, uint64_t address, pointer_list *pointers)
{
    for (uint64_t pointer = 1; pointer; address += sizeof pointer)
        if (!process_read(process, address, &pointer, sizeof pointer) || !VEC_PUSH(pointers, pointer))
            return false;
    return true;
}

/* Puts the new command below the thread's stack pointer: the pointers, and then the words of the launch. The
 * program's own arguments stay where they are. Returns the address, or 0. */
static uint64_t write_command(const struct logged_thread *thread, const struct launch *launch,
                              const pointer_list *arguments, uint64_t *path)
{
    enum { RED_ZONE = 256 };
    AUTO(buffer_free) struct buffer words = {0}, all = {0};
    size_t first_kept = arguments->count > 1, count = launch->command.count + arguments->count - first_kept;
    VEC_EACH (word, &launch->command)
        buffer_add(&words, *word, strlen(*word) + 1);
    uint64_t start =
        (thread->call.stack_pointer - RED_ZONE - words.size - count * sizeof start) & ~low_bits(4);
    uint64_t word_at = *path = start + count * sizeof start;
    VEC_EACH (word, &launch->command) {
        buffer_add_number(&all, word_at, sizeof word_at);
        word_at += strlen(*word) + 1;
    }
    buffer_add(&all, arguments->items + first_kept, (arguments->count - first_kept) * sizeof start);
    buffer_add(&all, words.bytes, words.size);
    require_memory(!all.failed && !words.failed);
    /* A sandbox may have /proc read-only, so this does not write to /proc/PID/mem. */
    const struct iovec from = {all.bytes, all.size},
                       to = {(void *)(uintptr_t)start, all.size}; // NOLINT(performance-no-int-to-ptr)
    return process_vm_writev(thread->tid, &from, 1, &to, 1, 0) == (ssize_t)all.size ? start : 0;
}

/* `given` has execve's arguments. The descriptor of a program that has no name stays open, for QEMU to find.
 */
static void follow_exec(struct logged_thread *thread, int folder, const uint64_t *given)
{
    struct logged_process *process = thread->process;
    AUTO(launch_free) struct launch launch = {.tid = thread->tid};
    AUTO_FREE pointer_list arguments = {0};
    if (!read_pointers(process, given[1], &arguments))
        return;
    struct short_text path = exec_path_at(folder, read_string(process, given[0]).text),
                      name = read_string(process, arguments.items[0]);
    if (!exec_prepare(&process->source, &launch, path.text, name.text, NULL))
        return;
    uint64_t qemu, command = write_command(thread, &launch, &arguments, &qemu);
    thread->is_execing = command;
    if (command)
        change_call(thread->tid, SYS_execve, (const uint64_t[]){qemu, command, given[2]});
    else
        exec_note_obstacle(&process->source, "its arguments do not fit on QEMU's stack");
}

static void forget_code(struct logged_process *process, uint64_t host_address, uint64_t size)
{
    if (host_address >= LOG_GUEST_BASE)
        code_forget(&process->source, host_address - LOG_GUEST_BASE, size);
}

static void call_of_emulator_begins(struct logged_thread *thread, uint64_t number, const uint64_t *arguments)
{
    struct logged_process *process = thread->process;
    switch (number) {
    case SYS_execve:
    case SYS_execveat:
        if (!thread->is_execing) /* otherwise the kernel is restarting it */
            follow_exec(thread, number == SYS_execve ? AT_FDCWD : (int)arguments[0],
                        arguments + (number != SYS_execve));
        thread->awaits_result = true;
        break;
    case SYS_mmap:
        forget_code(process, arguments[0], arguments[3] & MAP_FIXED ? arguments[1] : 0);
        thread->awaits_result = process->is_traced && !(arguments[3] & MAP_ANONYMOUS);
        break;
    case SYS_munmap:
    case SYS_mremap: forget_code(process, arguments[0], arguments[1]); break;
    case SYS_rt_sigprocmask:
        thread->is_watched = process->is_traced;
        break; /* QEMU may deliver a signal next */
    case SYS_prctl:
        if (thread->source.process)
            thread_send_name(&thread->source, MESSAGE_NAME, read_string(process, arguments[1]).text);
        break;
    default: break;
    }
}

void call_begins(struct log_reader *reader, struct logged_thread *thread)
{
    uint64_t number = thread->call.seccomp.nr;
    const uint64_t *arguments = thread->call.seccomp.args;
    if (number == SYS_close_range)
        spare_log(reader, thread, arguments);
    else if (thread->process->is_emulating)
        call_of_emulator_begins(thread, number, arguments);
    else if (number == SYS_openat)
        open_log(reader, thread, arguments);
}

/* QEMU maps a guest's code without the right to execute it, so any mapping of a file may be code. */
void call_ends(const struct log_reader *reader, struct logged_thread *thread, int64_t result)
{
    enum { KERNEL_RESTARTS = -513 }; /* ERESTARTNOINTR */
    const uint64_t *arguments = thread->call.seccomp.args;
    if (thread->call.seccomp.nr == SYS_mmap) {
        if (result >= LOG_GUEST_BASE && thread->source.process)
            code_note_mapping(&thread->source, (uint64_t)result - LOG_GUEST_BASE, arguments[1],
                              (int)arguments[4], arguments[5]);
    } else if (thread->call.seccomp.nr == SYS_close_range) {
        if (result == 0)
            call_again(thread->tid, SYS_close_range,
                       (const uint64_t[]){(uint64_t)reader->descriptor + 1, arguments[1], arguments[2]});
    } else if (result != KERNEL_RESTARTS) {
        thread->is_execing = false;
        exec_note_failure(&thread->process->source);
    }
}
