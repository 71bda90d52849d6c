/* The fast source (source/source.h): a plugin that QEMU calls for each block of code that it translates or
 * runs, and for each system call.
 *
 * Before version 7 of its interface QEMU's hooks carry no context, so the plugin's state is global. A fork of
 * the guest is a fork of QEMU, plugin included. */
#pragma once

#include "emulate/plugin/qemu.h"
#include "emulate/source/source.h"

#include <sys/uio.h>

enum { HANDLER_FILTER_SIZE = 1 << 14 };

struct plugin {
    struct source_process process;
    bool is_traced;                  /* otherwise it is followed only for what it starts */
    _Atomic unsigned attached_count; /* of threads */
    _Atomic uint8_t handler_filter[HANDLER_FILTER_SIZE]; /* a hashed set of signal handlers */
};

extern struct plugin plugin;
extern _Thread_local struct source_thread this_thread __attribute__((tls_model("initial-exec")));

/* Returns the calling thread, which is attached first if it is new. */
static inline struct source_thread *attached_thread(void)
{
    if (!this_thread.process) {
        thread_attach(&this_thread, &plugin.process, gettid());
        plugin.attached_count++;
    }
    return &this_thread;
}

static inline const uint8_t *guest_memory(uint64_t address)
{
    return (const uint8_t *)(plugin.process.guest_base + address); // NOLINT(performance-no-int-to-ptr)
}

static inline void *as_data(uint64_t value)
{
    return (void *)(uintptr_t)value; // NOLINT(performance-no-int-to-ptr)
}

static inline size_t guest_word_size(void)
{
    return plugin.process.guest == GUEST_I386 || plugin.process.guest == GUEST_ARM ? 4 : 8;
}

static inline uint64_t load_guest_word(const uint8_t *bytes)
{
    return guest_word_size() == 4 ? load32(bytes) : load64(bytes);
}

/* The guest's pointers may be invalid. This then fails, where a plain read would crash. */
static inline bool guest_read(uint64_t address, void *bytes, size_t size)
{
    const struct iovec from = {(void *)guest_memory(address), size};
    return process_vm_readv(gettid(), &(struct iovec){bytes, size}, 1, &from, 1, 0) == (ssize_t)size;
}

static inline size_t handler_filter_index(uint64_t address)
{
    return (address >> 1 ^ address >> 13) % HANDLER_FILTER_SIZE;
}

/* blocks.c */
void block_translated(struct qemu_block *translated);

/* counter.c */
void counter_open(void);
void counter_use_hooks(void);
void counter_after_fork(void);

/* Has the ring say that `to` instructions were started when this one starts. It said `from` before. */
void counter_advance(struct qemu_insn *insn, unsigned from, unsigned to);

/* syscalls.c */
enum { CALL_ARGUMENTS = 6 };
void syscall_begins(unsigned cpu, int64_t number, const uint64_t given[CALL_ARGUMENTS]);
void syscall_ends(int64_t number, int64_t result);

/* signals.c */
void signal_note_action(uint64_t signal, uint64_t action, bool has_old_form);
void signal_note_return(void);

/* Comes before a block that may begin a handler, and returns that block's flags. */
uint8_t signal_send_origin(uint64_t address);

/* registers.c: works in the hooks on blocks and system calls. Returns false if this QEMU offers no way. */
enum { REGISTER_ARGUMENT, REGISTER_STACK, REGISTER_LINK, REGISTER_COUNT };
bool registers_read(uint64_t values[REGISTER_COUNT]);

/* exec.c: replaces this QEMU with one that runs the new program, and returns only if that is not possible.
 * The last three are the guest's addresses. */
void exec_follow(int folder, uint64_t path, uint64_t arguments, uint64_t variables);

/* A signal that is ignored stays so after an exec. The first of these comes before QEMU sets up its own
 * handlers, and the second after that and before the program runs. */
void exec_note_ignored_signals(void);
void exec_restore_ignored_signals(void);

/* fork.c */
void forks_watch(void);

/* A thread calls these around a system call that starts or ends a thread or a process. */
void forks_exclude(unsigned cpu);
void forks_allow(void);

/* Comes between those, once the call has started a thread. */
void forks_await_thread(void);

/* What /proc says of a thread. It is zeroed if the thread is gone. */
struct task_status {
    char state;
    unsigned long flags;
};

struct task_status task_status_of(pid_t tid);

/* spawn.c: the parent calls the first two around the vfork of posix_spawn, and any process calls the last as
 * it exits. `child` is negative if the vfork failed. */
void spawn_begins(void);
void spawn_await_child(pid_t child);
void spawn_child_ends(void);

/* endings.c */
void endings_watch_messages(void);
