/* The program that is recorded in a guest. Its arguments are steps, which it takes in order.
 *
 * With `work` it sorts some words, and the emulator's trace of that is what `send` later hands to the
 * stand-in driver, unless `trace` has named another file. Being static, the program is then mapped just where
 * that trace says. Every byte that the driver takes is added to the file `sent`. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAUSE = 5000, PATIENCE = 6000 }; /* in microseconds, and in pauses */

#define AUXTRACE_HEADER "\x47\0\0\0\0\0\x30\0"

struct bytes {
    uint8_t *at;
    size_t size;
};

static const char *trace_path = "/data/trace";

static _Noreturn void fail(const char *what)
{
    perror(what);
    exit(99);
}

static int compare(const void *left, const void *right)
{
    return strcmp(left, right);
}

static void work(void)
{
    static char words[40][16];
    for (int i = 0; i < 40; i++)
        snprintf(words[i], sizeof words[i], "%x", i * 7919 % 1009);
    qsort(words, 40, sizeof words[0], compare);
}

static struct bytes load(const char *path)
{
    int file = open(path, O_RDONLY);
    off_t size = lseek(file, 0, SEEK_END);
    uint8_t *at = size > 0 ? malloc(size) : NULL;
    if (!at || pread(file, at, size, 0) != size)
        fail(path);
    close(file);
    return (struct bytes){at, size};
}

/* The trace must fit the kernel's records of this run. */
#ifdef __x86_64__
/* perf moves time on by the instructions that it decodes, so the trace begins where this thread then kept its
 * CPU for long enough. */
static uint64_t undisturbed_time(void)
{
    enum { TICKS = 2000000 };
    for (;;) {
        struct rusage before, after;
        getrusage(RUSAGE_THREAD, &before);
        uint64_t start = __builtin_ia32_rdtsc();
        while (__builtin_ia32_rdtsc() - start < TICKS)
            continue;
        getrusage(RUSAGE_THREAD, &after);
        if (before.ru_nivcsw == after.ru_nivcsw)
            return start;
    }
}

static void write_tsc_packet(uint8_t *at, uint64_t time)
{
    uint64_t packet = time << 8 | 0x19;
    memcpy(at, &packet, sizeof packet);
}

/* The TSC packet after the first PSB gets the time at which the trace begins. If there is a placeholder for
 * another, that gets the time of the end. */
static struct bytes trace_between(uint64_t start, uint64_t end)
{
    enum { PSB_SIZE = 16 };
    struct bytes trace = load(trace_path);
    uint8_t *placeholder = memmem(trace.at, trace.size, "END TIME", sizeof end);
    write_tsc_packet(trace.at + PSB_SIZE, start);
    if (placeholder)
        write_tsc_packet(placeholder, end);
    return trace;
}

static struct bytes fresh_trace(void)
{
    uint64_t start = undisturbed_time();
    return trace_between(start, __builtin_ia32_rdtsc());
}
#else
/* The context IDs become this thread's, and the packets go into frames with this CPU's trace ID, unless
 * the sink is a TRBE. */
static struct bytes fresh_trace(void)
{
    enum { FRAME = 16, PAYLOAD = 14 };
    struct bytes packets = load(trace_path);
    uint32_t tid = gettid();
    for (uint8_t *mark; (mark = memmem(packets.at, packets.size, "TID!", sizeof tid));)
        memcpy(mark, &tid, sizeof tid);
    if (getenv("UNFRAMED"))
        return packets;
    struct bytes trace = {calloc(packets.size / PAYLOAD, FRAME), packets.size / PAYLOAD * FRAME};
    for (size_t i = 0; i < packets.size; i++) {
        uint8_t *frame = trace.at + i / PAYLOAD * FRAME, byte = packets.at[i], place = 1 + i % PAYLOAD;
        frame[0] = (0x10 + 2 * sched_getcpu()) << 1 | 1;
        frame[place] = place % 2 ? byte : byte & ~1;
        frame[FRAME - 1] |= place % 2 ? 0 : (byte & 1) << place / 2;
    }
    free(packets.at);
    return trace;
}
#endif

/* Waits for tracing to be on, and for room unless `flags` has O_NONBLOCK. */
static void hand_over(struct bytes trace, int flags)
{
    int device = open("/dev/standin", O_WRONLY | flags),
        log = open("sent", O_WRONLY | O_CREAT | O_APPEND, 0644);
    ssize_t taken;
    for (int tries = 0; (taken = write(device, trace.at, trace.size)) < 0; tries++) {
        if (errno != EAGAIN || tries == PATIENCE)
            fail("tracing is off");
        usleep(PAUSE);
    }
    if (write(log, trace.at, taken) != taken)
        fail("sent");
    close(device);
    close(log);
}

static void send_trace(long times)
{
    hand_over((struct bytes){(uint8_t *)"", 0}, 0);
    while (times--) {
        struct bytes trace = fresh_trace();
        hand_over(trace, 0);
        free(trace.at);
    }
}

/* All at once, with no waiting for room. */
static void flood(long times)
{
    struct bytes trace = fresh_trace(), all = {NULL, trace.size * times};
    if (!all.size || !(all.at = malloc(all.size)))
        fail("flood");
    for (long i = 0; i < times; i++)
        memcpy(all.at + i * trace.size, trace.at, trace.size);
    hand_over(all, O_NONBLOCK);
    free(all.at);
    free(trace.at);
}

/* Any file, in pieces of uneven size. */
static void stream(const char *path)
{
    struct bytes all = load(path);
    for (size_t at = 0, size = 1; at < all.size; at += size) {
        size = (size * 37 + 11) % 9001 + 1;
        size = size < all.size - at ? size : all.size - at;
        hand_over((struct bytes){all.at + at, size}, 0);
    }
    free(all.at);
}

static void move_to(long cpu)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    if (sched_setaffinity(0, sizeof cpus, &cpus) != 0)
        fail("cpu");
}

/* Until a file holds some bytes that many times; for 0, until it exists. */
static void await(const char *path, const char *pattern, size_t size, long times)
{
    for (int tries = 0; tries < PATIENCE; tries++, usleep(PAUSE)) {
        struct stat status;
        long found = 0;
        if (stat(path, &status) != 0)
            continue;
        struct bytes all = status.st_size ? load(path) : (struct bytes){0};
        for (uint8_t *at = all.at; at && (at = memmem(at, all.at + all.size - at, pattern, size)); at += size)
            found++;
        free(all.at);
        if (found >= times)
            return;
    }
    fail(path);
}

/* Exactly two instructions a turn. */
static void loop(long turns)
{
#ifdef __aarch64__
    __asm__ volatile("1: subs %0, %0, #1; b.ne 1b" : "+r"(turns) : : "cc");
#else
    __asm__ volatile("1: dec %0; jnz 1b" : "+r"(turns) : : "cc");
#endif
}

__attribute__((noinline, used)) static void landmark(void)
{
    __asm__ volatile("nop");
}

#ifdef __x86_64__
/* Two ways to the landmark, with no branches but the calls and returns, so that their trace is easy to write.
 */
__asm__(".macro way name; .type \\name, @function; \\name: call landmark; ret; "
        ".size \\name, . - \\name; .endm; .text; way left; way right");
void left(void), right(void);

/* Really takes a way, so that the kernel can take a sample there, and sends a trace that has the true times.
 */
static void go_by(void (*way)(void))
{
    uint64_t start = __builtin_ia32_rdtsc();
    way();
    struct bytes trace = trace_between(start, __builtin_ia32_rdtsc());
    hand_over(trace, 0);
    free(trace.at);
}
#endif

__attribute__((noinline)) static void nap(long milliseconds)
{
    usleep(milliseconds * 1000);
}

static void *take_steps(void *steps);

static void in_child(char **steps)
{
    int status = 0;
    if (fork() == 0)
        take_steps(steps);
    else
        wait(&status);
    exit(WEXITSTATUS(status));
}

static void in_thread(char **steps)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, take_steps, steps) != 0)
        fail("thread");
    pthread_join(thread, NULL);
    exit(0);
}

/* A step is NAME or NAME=VALUE. `child` and `thread` pass on the rest. */
static void *take_steps(void *steps)
{
    for (char **step = steps; *step; step++) {
        char *value = *step;
        const char *name = strsep(&value, "=");
        long number = value ? strtol(value, NULL, 0) : 0;
        if (strcmp(name, "work") == 0)
            work();
        else if (strcmp(name, "trace") == 0 && value)
            trace_path = value;
#ifdef __x86_64__
        else if (strcmp(name, "way") == 0 && value)
            go_by(strcmp(value, "left") == 0 ? left : right);
#endif
        else if (strcmp(name, "send") == 0)
            send_trace(number);
        else if (strcmp(name, "flood") == 0)
            flood(number);
        else if (strcmp(name, "stream") == 0 && value)
            stream(value);
        else if (strcmp(name, "cpu") == 0)
            move_to(number);
        else if (strcmp(name, "await") == 0 && value)
            await(value, "-", 1, 0);
        else if (strcmp(name, "told") == 0 && value)
            await("output", value, strlen(value), 1);
        else if (strcmp(name, "saved") == 0)
            await("perf.data", AUXTRACE_HEADER, 8, number);
        else if (strcmp(name, "touch") == 0 && value)
            close(creat(value, 0644));
        else if (strcmp(name, "signal") == 0)
            kill(getppid(), (int)number);
        else if (strcmp(name, "sleep") == 0)
            nap(number);
        else if (strcmp(name, "loop") == 0)
            loop(number);
        else if (strcmp(name, "landmark") == 0)
            landmark();
        else if (strcmp(name, "child") == 0)
            in_child(step + 1);
        else if (strcmp(name, "thread") == 0)
            in_thread(step + 1);
        else
            exit(strcmp(name, "exit") == 0 ? (int)number : 98);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    take_steps(argv + (argc > 0));
    return 0;
}
