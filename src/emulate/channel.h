/* The channel is the shared memory through which a source (source/source.h) tells the recorder what ran. QEMU
 * does not call a plugin when a program crashes, so a source buffers nothing of its own: whatever it knows is
 * in the channel at every moment.
 *
 * Each block that QEMU translates is described once in the arena, for all processes, and gets an id. Each
 * thread has a ring of messages, which it writes and the recorder reads. Nearly all of them say "this block
 * begins, and so many instructions of the previous block were started".
 *
 * It is a System V segment, because that can be found by a number after an exec. It needs no descriptor that
 * the program might see or close, and `ulimit -f` does not apply to it. */
#pragma once

#include "base/file.h"
#include "emulate/launch.h"

#include <limits.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
    CHANNEL_VERSION = 7,
    CHANNEL_RINGS = 4096,
    CHANNEL_BLOCKS = 1 << 24,
    CHANNEL_ENDINGS = 1 << 20,
    CHANNEL_FILES = 1 << 16,
    CHANNEL_BUCKETS = 1 << 18,
    CHANNEL_ARENA_WORDS = 1 << 27,
    RING_WORDS = 1 << 17,
    CODE_PAGE_SIZE = 4096,
    RING_ALIGNMENT = 4096, /* a page: see plugin/counter.c */
    MAX_BLOCK_INSNS = 512, /* QEMU's limit */
};

enum message_kind {
    MESSAGE_BLOCK,
    /* The rest have a payload. */
    MESSAGE_TIME,        /* a uint64_t: when the next block begins */
    MESSAGE_INTERRUPTED, /* a uint64_t: where a signal struck, if one led to the next block */
    /* The rest have a code_message. */
    MESSAGE_FILE,    /* with the file's id */
    MESSAGE_JITDUMP, /* with the path */
    MESSAGE_CODE,    /* with the bytes */
    MESSAGE_NAME,    /* with the thread's new name */
    MESSAGE_EXEC,    /* with the new program's name */
};

enum block_flag {
    BLOCK_HANDLES_FAULT = 1 << 0,  /* it begins the handler of a signal that instructions raise */
    BLOCK_HANDLES_SIGNAL = 1 << 1, /* or of any other */
    BLOCK_MAY_BE_CALLED = 1 << 2,  /* but the source cannot tell whether a signal led there, or a branch */
    BLOCK_AFTER_CODE_CHANGE = 1 << 3,
    BLOCK_AFTER_ABORT = 1 << 4, /* the source knows that the last instruction to start did not complete */
};

/* A message's first word. */
struct message {
    uint8_t kind, flags;
    uint16_t started; /* instructions of the block before. The last of them may not have completed */
    uint32_t value;   /* the block's id, or the words of payload */
};

struct code_message {
    uint64_t time, start, end, offset, file;
    uint64_t map_size, is_update; /* of a page; see capture/saved_code.h */
    char data[CODE_PAGE_SIZE];    /* only what is used is sent */
};

/* A block in the arena. It is followed by one byte for the size of each instruction, and then by the code. */
struct shared_block {
    uint64_t address;
    uint64_t offset; /* in the file */
    uint32_t file;   /* the id of the file that the code is from, or 0 */
    uint32_t id;     /* 0 if there was no room for it */
    uint32_t next;   /* the id of another in its bucket */
    uint16_t count, size;
    uint8_t guest;
};

enum file_state { FILE_UNLISTED, FILE_OFFERED, FILE_TAKEN };

/* A file of code. It may be deleted at any moment, or have no name. So the source that first meets it offers
 * a descriptor, and waits until the recorder has opened the file through that. */
struct shared_file {
    _Atomic uint32_t state;
    int32_t tid, descriptor;
    char path[PATH_MAX];
};

/* How a process ended. The fields are as in capture/endings.h. */
struct shared_ending {
    int32_t pid, tid, signal, status;
};

enum ring_state { RING_FREE, RING_CLAIMED, RING_LIVE };

/* Set in the ring of a process's first thread during an exec, until a source takes the ring over. */
struct exec_note {
    char path[256], name[16];
    char obstacle[512]; /* why the program runs outside QEMU, or empty */
};

/* What the recorder needs to know in order to notice that QEMU has failed after a fork. QEMU's log does
 * not say which system call a thread is in. */
enum thread_activity { ACTIVITY_OTHER, ACTIVITY_FUTEX, ACTIVITY_CLONE, ACTIVITY_UNKNOWN_CALL };

struct ring {
    /* The recorder reads both halves as one word, so that they agree even if the thread was killed. */
    _Alignas(RING_ALIGNMENT) union ring_position {
        _Atomic uint64_t both;
        struct {
            volatile uint32_t started; /* instructions of the newest block */
            volatile uint32_t head;
        };
    } position;
    _Alignas(64) _Atomic uint32_t tail;
    _Atomic uint32_t has_waiter;
    int32_t pid, tid, parent_pid, parent_tid; /* the program's first thread has no parent */
    int32_t fatal_signal;                     /* that this thread took, or 0 */
    uint64_t start_time;
    _Atomic uint8_t activity;
    bool is_fork_of_threads; /* the parent had other threads */
    struct exec_note exec;
    _Alignas(64) uint64_t words[RING_WORDS];
};

struct channel {
    uint32_t version;
    int32_t recorder_pid;
    uint64_t recorder_namespace;
    struct launch_settings launch;
    _Atomic uint32_t is_closed;
    _Atomic uint32_t doorbell;                          /* changes when a ring has much to read */
    _Atomic uint32_t untraced_threads, foreign_threads; /* for lack of rings, and in other PID namespaces */
    _Atomic uint32_t unfit_programs; /* for architectures that the trace unit does not know */
    _Atomic uint32_t block_count, arena_used, ending_count, file_count;
    _Atomic uint64_t clock; /* instructions of all threads, added in batches */
    _Atomic uint8_t ring_states[CHANNEL_RINGS];
    _Atomic uint32_t buckets[CHANNEL_BUCKETS];
    uint32_t block_offsets[CHANNEL_BLOCKS]; /* in the arena, by id */
    uint64_t arena[CHANNEL_ARENA_WORDS];
    struct shared_ending endings[CHANNEL_ENDINGS];
    _Atomic uint64_t file_keys[CHANNEL_FILES]; /* a hash of each file's path and version */
    struct shared_file files[CHANNEL_FILES];   /* by id - 1 */
    struct ring rings[CHANNEL_RINGS];
};

/* Returns NULL, with errno set, on failure. */
static inline struct channel *channel_attach(int id)
{
    void *memory = shmat(id, NULL, 0);
    return (intptr_t)memory == -1 ? NULL : memory;
}

static inline struct shared_block *channel_block(struct channel *channel, uint32_t id)
{
    return (struct shared_block *)&channel->arena[channel->block_offsets[id]];
}

static inline uint64_t message_word(struct message message)
{
    return message.kind | (uint64_t)message.flags << 8 | (uint64_t)message.started << 16 |
           (uint64_t)message.value << 32;
}

static inline const uint8_t *shared_block_sizes(const struct shared_block *block)
{
    return (const uint8_t *)(block + 1);
}

/* Identifies this process's PID namespace, or returns 0 if /proc does not tell. */
static inline uint64_t own_pid_namespace(void)
{
    struct stat status;
    return stat("/proc/self/ns/pid", &status) == 0 ? status.st_ino : 0;
}

static inline void channel_wait(_Atomic uint32_t *word, uint32_t old_value, long milliseconds)
{
    syscall(SYS_futex, word, FUTEX_WAIT, old_value, &(struct timespec){.tv_nsec = milliseconds * 1000000});
}

static inline void channel_wake(_Atomic uint32_t *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX);
}

static inline void channel_ring_doorbell(struct channel *channel)
{
    channel->doorbell++;
    channel_wake(&channel->doorbell);
}
