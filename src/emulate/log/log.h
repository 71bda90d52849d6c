/* The slow source (source/source.h), for a QEMU that cannot load plugins. Any QEMU can log each block that it
 * translates and runs. This program starts QEMU so (main.c), and reads the log from another process.
 *
 * The log is a socket that all processes share, because the kernel then tells who wrote each part. It lacks
 * much: which thread has which CPU, where the code comes from, where a signal struck. So the reader is also
 * QEMU's tracer, and a seccomp filter stops QEMU at the few system calls that tell those things (tracer.c).
 *
 * QEMU does not wait for its log to be read, yet the reader takes each block's code from QEMU's memory. That
 * is safe because the log is read to its end whenever a thread stops, and code cannot change without a stop:
 * QEMU write-protects the pages that it has translated, so a change begins with a signal or a system call. */
#pragma once

#include "base/map.h"
#include "emulate/source/source.h"

#include <sys/ptrace.h>

struct logged_process {
    struct source_process source;
    unsigned users;    /* its threads */
    bool is_emulating; /* QEMU has opened its log. Until then, this may be a script that starts QEMU */
    bool is_traced;
    bool guest_has_aborted;
    VEC(struct logged_thread *) cpus; /* by QEMU's number */
    struct buffer partial_line;
    struct {
        uint64_t start, end;
    } listed;                 /* the block whose instructions the log is listing */
    struct map sizes;         /* of the latest block that was translated at each address */
    struct map new_addresses; /* of the blocks that have not run yet */
    size_t new_count;
    struct map blocks; /* by the address of the host's code; see lines.c */
    struct map stops;  /* likewise: how often the block was logged but then not run, and has not run since */
    size_t stop_count;
};

/* See fast_timers.c. */
struct respite {
    bool is_on;
    uint64_t overdue_count, overdue_time; /* of the signals that led to it, or may lead to the next */
    uint64_t blocks_run;                  /* since it began */
    uint64_t blocked, own_mask; /* the signals that the reader has blocked, and those that QEMU had */
};

struct logged_thread {
    struct source_thread source;
    pid_t tid;
    struct logged_process *process;
    bool has_cpu;
    bool is_watched;    /* it stops at every system call, until it next writes to the log */
    bool is_execing;    /* its exec was turned into one of QEMU */
    bool awaits_result; /* of `call` */
    struct __ptrace_syscall_info call;
    uint64_t host_code; /* of the block that it logged last */
    /* The first signal that it took since that block, and the latest. */
    bool has_signal, has_fault;
    uint64_t signal_address;
    int last_signal;
    uint64_t latest_call; /* the number of the last system call at which it stopped */
    struct respite respite;
};

/* What the reader of one recording knows. */
struct log_reader {
    struct channel *channel;
    int socket;         /* the end that is read */
    int descriptor;     /* the number that the other end has in QEMU */
    struct map threads; /* pointers, by id; 0 once a thread has ended */
    struct map early;   /* the new threads that stopped before their parent did */
    VEC(pid_t) resting; /* the threads that have a respite */
    int respite_timer;
};

static inline struct logged_thread *reader_thread(const struct log_reader *reader, pid_t tid)
{
    return (void *)(uintptr_t)map_get(&reader->threads, (uint32_t)tid); // NOLINT(performance-no-int-to-ptr)
}

static inline bool process_read(const struct logged_process *process, uint64_t host_address, void *bytes,
                                size_t size)
{
    return pread(process->source.memory, bytes, size, (off_t)host_address) == (ssize_t)size;
}

/* A SIGABRT is QEMU's own failure, until the guest takes it. QEMU is known to abort only as it starts a
 * thread. */
static inline void process_note_abort(const struct logged_process *process)
{
    if (process->source.first_ring)
        process->source.first_ring->activity =
            process->guest_has_aborted ? ACTIVITY_UNKNOWN_CALL : ACTIVITY_CLONE;
}

/* Ends the reader, and with it the program, which could not be traced rightly any more. */
void require_memory(bool has_memory);

/* tracer.c */

/* Follows a process that has been seized and all that it starts, until the last of them has ended. */
void tracer_run(struct log_reader *reader, pid_t first);

/* lines.c */

/* Reads what is in the log by now. Returns whether there was anything. */
bool log_read(struct log_reader *reader);

/* Takes a part of the log that a process wrote, and may change the text. */
void log_take(struct logged_process *process, char *text, size_t size);

/* Looks at what a watched thread is about to write. Returns whether it must be watched further. */
bool log_inspect_write(struct logged_thread *thread, uint64_t text_at, uint64_t size);
void log_end_thread(struct logged_thread *thread);

/* calls.c: a thread has stopped before or after a system call. */
void call_begins(struct log_reader *reader, struct logged_thread *thread);
void call_ends(const struct log_reader *reader, struct logged_thread *thread, int64_t result);

/* A thread has stopped for a signal. If it was waiting for room in the log, its write would now fail, and
 * QEMU would drop the text. So this takes the text from its memory, and makes the write succeed. */
void call_complete_write(const struct log_reader *reader, struct logged_thread *thread);

/* fast_timers.c */

/* Looks at a signal for which a thread has stopped, and may block it for a moment. */
void respite_consider_signal(struct log_reader *reader, struct logged_thread *thread, int signal);

/* Unblocks such signals. This must be done before QEMU can read or change the thread's mask. */
void respite_restore_mask(struct logged_thread *thread);

/* Ends the respites that have lasted long enough. */
void respites_check(struct log_reader *reader);
