/* libunspool records and decodes hardware instruction traces: Intel PT, and Arm's ETMv3, PTM, ETMv4 and ETE.
 *
 * Compatibility. A program built against this header works with every later release.
 *
 * Options begin with their own size: set it to their sizeof, and whatever you do not need to zero. NULL
 * stands for all zeros. They are not used after the call. An option that is set, and that the library is too
 * old to know, is refused with UNSPOOL_ERROR_UNSUPPORTED.
 *
 * Results are written to a struct of yours, whose sizeof you pass. Fields that the library is too old to know
 * become zero. Their strings belong to the handle or its capture, and come from the input unescaped. Enums
 * may gain values. A function that takes an `index` counts from 0, and gives false or NULL past the last
 * item.
 *
 * Errors. A function that takes an `error` returns NULL, false or -1 if it fails, and then fills the error
 * unless that is NULL. The library does not print, exit, handle signals or have global state.
 *
 * Threads. Any number may use one capture at the same time. Any other handle is for one thread at a time, and
 * different handles are independent. A capture must outlive its flows, counts and decoders. Closing NULL does
 * nothing. */
#ifndef UNSPOOL_UNSPOOL_H
#define UNSPOOL_UNSPOOL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define UNSPOOL_API __attribute__((visibility("default")))

/* The release of this header. */
#define UNSPOOL_VERSION_MAJOR 0
#define UNSPOOL_VERSION_MINOR 1
#define UNSPOOL_VERSION_PATCH 0

/* That of the library, such as "1.2.3". */
UNSPOOL_API const char *unspool_version(void);

/* ---- Errors ---- */

enum unspool_error_code {
    UNSPOOL_ERROR_ARGUMENT = 1,    /* the call breaks a rule of this header */
    UNSPOOL_ERROR_UNSUPPORTED = 2, /* it needs a later release */
    UNSPOOL_ERROR_MEMORY = 3,
    UNSPOOL_ERROR_SYSTEM = 4,     /* see `system_error` */
    UNSPOOL_ERROR_INPUT = 5,      /* a capture, a binary, an event or a selection cannot be used as it is */
    UNSPOOL_ERROR_NOT_FOUND = 6,  /* there is no symbol or line there */
    UNSPOOL_ERROR_NO_HARDWARE = 7 /* this machine cannot trace */
};

/* The one struct that never grows. */
struct unspool_error {
    int32_t code;
    int32_t system_error; /* an errno, or 0 */
    char message[1024];   /* for people; the wording may change */
};

/* ---- Captures: trace, with the code that it ran ---- */

struct unspool_capture;

enum unspool_protocol {
    UNSPOOL_PROTOCOL_PT = 1,
    UNSPOOL_PROTOCOL_ETM3 = 2,
    UNSPOOL_PROTOCOL_PTM = 3,
    UNSPOOL_PROTOCOL_ETM4 = 4,
    UNSPOOL_PROTOCOL_ETE = 5
};

enum unspool_code_flag {
    UNSPOOL_CODE_BARE = 1 /* `bytes` are a dump of memory, even if they begin like an ELF file */
};

/* Code that lies over whatever the capture says. A dump has its first byte at `address`. An ELF file has its
 * lowest segment's page there or, if that is 0, lies at its own addresses. */
struct unspool_code {
    size_t size;
    const char *path;  /* with `bytes` it is only a name, and may be NULL */
    const void *bytes; /* copied; NULL to read the file */
    size_t byte_count;
    uint64_t address;
    uint64_t flags;
};

enum unspool_capture_flag {
    UNSPOOL_CAPTURE_FRAMED = 1 /* bare Arm trace is in formatter frames */
};

/* Lists of strings end with NULL. */
struct unspool_capture_options {
    size_t size;
    const struct unspool_code *code; /* an array; later items lie over earlier ones */
    size_t code_count;
    const char *const *binaries; /* folders to search for the binaries that the capture names */
    const char *vmlinux;
    const char *kallsyms;
    uint32_t flags;
    uint32_t protocol;            /* of bare trace; 0 for a capture that describes itself */
    const char *const *registers; /* of bare Arm trace: "TRCCONFIGR=0x1001" */
    const char *cpu_model;        /* for Intel's errata: "FAMILY/MODEL[/STEP]" */
    const char *filter;           /* Intel PT's address filters: "filter 0x401000/0x200" */
};

/* Opens a perf.data, a simpleperf recording, an Arm snapshot or bare trace. "-" is standard input. */
UNSPOOL_API struct unspool_capture *unspool_capture_open(const char *path,
                                                         const struct unspool_capture_options *options,
                                                         struct unspool_error *error);

/* The same from memory, which is not copied and must stay as it is until the capture is closed. Bare trace
 * may be empty, which makes a capture for unspool_decoder_open. */
UNSPOOL_API struct unspool_capture *unspool_capture_open_memory(const void *bytes, size_t byte_count,
                                                                const struct unspool_capture_options *options,
                                                                struct unspool_error *error);
UNSPOOL_API void unspool_capture_close(struct unspool_capture *capture);

struct unspool_capture_info {
    const char *format;
    bool is_incomplete;  /* trace may be missing, as in a file that is cut short; a warning says why */
    bool is_emulated;    /* a nanosecond stands for one instruction */
    bool has_clock_rate; /* if not, a nanosecond stands for one tick */
    uint8_t reserved[5];
};

UNSPOOL_API bool unspool_capture_get_info(const struct unspool_capture *capture,
                                          struct unspool_capture_info *info, size_t size);

/* Why results may be incomplete or doubtful. Show these to your user. */
UNSPOOL_API const char *unspool_capture_get_warning(const struct unspool_capture *capture, size_t index);

/* The trace of one CPU, thread or source. */
struct unspool_stream {
    const char *name;
    const char *protocol; /* "pt", "etm3", "ptm", "etm4" or "ete"; "-" if it has no trace */
    const char *problem;  /* why it cannot be decoded, or NULL */
    uint64_t byte_count;
    int32_t cpu, tid; /* or -1 */
};

UNSPOOL_API bool unspool_capture_get_stream(const struct unspool_capture *capture, size_t index,
                                            struct unspool_stream *stream, size_t size);

/* ---- Binaries, symbols and lines ----
 *
 * Code is told by the index of its binary and its offset in that file, whatever address it ran at. */

#define UNSPOOL_NO_BINARY UINT32_C(0xffffffff)

/* In a look-up, says that the offset is an address in the `code` of the capture's options. */
#define UNSPOOL_BY_ADDRESS UINT32_C(0xfffffffe)

struct unspool_binary {
    const char *name;     /* as the capture spells it */
    const char *path;     /* where it was found, or NULL */
    const char *problem;  /* why it is missing or lacks some code, or NULL */
    const char *build_id; /* in hex, or NULL */
};

/* Searches for the binary, if nothing has needed it yet. */
UNSPOOL_API bool unspool_capture_get_binary(struct unspool_capture *capture, size_t index,
                                            struct unspool_binary *binary, size_t size);

struct unspool_symbol {
    const char *name;  /* demangled, without parameters */
    uint64_t address;  /* of its start, as the ELF file has it */
    uint64_t length;   /* in bytes */
    uint64_t distance; /* from its start to what was looked up */
};

UNSPOOL_API bool unspool_capture_find_symbol(struct unspool_capture *capture, uint32_t binary,
                                             uint64_t offset, struct unspool_symbol *symbol, size_t size,
                                             struct unspool_error *error);

struct unspool_line {
    const char *function; /* as in the source; "" if unknown */
    const char *file;     /* "" if unknown */
    uint32_t line;        /* 0 for code that belongs to none */
    uint32_t column;
    uint32_t discriminator;
    uint32_t depth_count; /* more than 1 in inlined code */
};

/* From DWARF. Depth 0 is the instruction's own line; each further one is the call that inlined the last. */
UNSPOOL_API bool unspool_capture_find_line(struct unspool_capture *capture, uint32_t binary, uint64_t offset,
                                           uint32_t depth, struct unspool_line *line, size_t size,
                                           struct unspool_error *error);

/* ---- What all decoding shares ---- */

enum unspool_decode_flag {
    UNSPOOL_DECODE_TIME = 1,  /* a flow's events have their time, which costs speed */
    UNSPOOL_DECODE_MERGED = 2 /* a flow's streams are merged by time, not one after the other */
};

/* Only what meets every condition is decoded. */
struct unspool_decode_options {
    size_t size;
    const char *stream;   /* its name */
    int32_t pid, tid;     /* 0 for any, so the idle task cannot be chosen */
    uint64_t from, until; /* in nanoseconds; `until` is not included */
    uint32_t flags;
    uint32_t jobs; /* threads for counting; 0 for as many as there are CPUs */
};

enum unspool_isa {
    UNSPOOL_ISA_X86_64 = 1,
    UNSPOOL_ISA_X86_32 = 2,
    UNSPOOL_ISA_X86_16 = 3,
    UNSPOOL_ISA_A64 = 4,
    UNSPOOL_ISA_A32 = 5,
    UNSPOOL_ISA_T32 = 6
};

enum unspool_instruction {
    UNSPOOL_INSTRUCTION_OTHER = 0,
    UNSPOOL_INSTRUCTION_JUMP = 1,
    UNSPOOL_INSTRUCTION_CALL = 2,
    UNSPOOL_INSTRUCTION_INDIRECT_JUMP = 3,
    UNSPOOL_INSTRUCTION_INDIRECT_CALL = 4,
    UNSPOOL_INSTRUCTION_RETURN = 5,
    UNSPOOL_INSTRUCTION_FAR_JUMP = 6,
    UNSPOOL_INSTRUCTION_FAR_CALL = 7,
    UNSPOOL_INSTRUCTION_FAR_RETURN = 8,
    UNSPOOL_INSTRUCTION_SYSTEM_CALL = 9,   /* also software interrupts, and calls to a hypervisor */
    UNSPOOL_INSTRUCTION_SYSTEM_RETURN = 10 /* also returns from interrupts, and entries to a guest */
};

/* Instructions that ran one after the other. Only the last can branch. Where else a block is cut may differ
 * between releases. It is part of other structs, so it never grows. */
struct unspool_block {
    uint64_t offset;
    uint64_t starts; /* bit n: an instruction begins n * `alignment` bytes in */
    uint32_t binary;
    uint16_t length; /* in bytes */
    uint8_t instruction_count;
    uint8_t alignment;
    uint8_t isa;
    uint8_t last;        /* an unspool_instruction */
    bool is_conditional; /* the last */
    uint8_t reserved[5];
};

/* A place where the flow is not known. Nothing is listed or counted across it. */
struct unspool_gap {
    const char *cause;      /* a word that does not change, such as "overflow" or "no-code" */
    const char *text;       /* the same for people */
    const char *remedy;     /* what would close it */
    uint64_t position;      /* in the file or buffer, of the packet at which it showed */
    uint64_t suspect_from;  /* if `is_damage`: what was decoded from this position on may be wrong */
    uint64_t suspect_count; /* in a flow: that is so many of the last instructions of its stream */
    uint64_t address;       /* where execution was, if `has_address` */
    uint32_t binary;        /* that is mapped there */
    uint32_t stream;
    bool has_address;
    bool is_damage;
    uint8_t reserved[6];
};

struct unspool_totals {
    uint64_t instructions;
    uint64_t branches; /* jumps, calls and returns that were taken; not system calls and their returns */
    uint64_t gaps;
};

/* ---- Flow: what ran, in order ---- */

struct unspool_flow;

/* Skip the kinds that you do not know. */
enum unspool_event_kind {
    UNSPOOL_EVENT_BLOCK = 1,
    UNSPOOL_EVENT_TRACE_ON = 2, /* at `address` */
    UNSPOOL_EVENT_TRACE_OFF = 3,
    UNSPOOL_EVENT_GAP = 4,       /* always the last of its batch; see unspool_flow_get_gap */
    UNSPOOL_EVENT_EXCEPTION = 5, /* `value` is its number in the trace, or UINT64_MAX if that has none */
    UNSPOOL_EVENT_VALUE = 6,     /* the program wrote `value` into the trace, with PTWRITE or TRCIT */
    UNSPOOL_EVENT_TRANSACTION_BEGIN = 7,
    UNSPOOL_EVENT_TRANSACTION_COMMIT = 8,
    UNSPOOL_EVENT_TRANSACTION_ABORT = 9
};

/* Whose table an exception's number is from. */
enum unspool_numbering {
    UNSPOOL_NUMBERING_X86 = 1,  /* interrupt vectors */
    UNSPOOL_NUMBERING_ETM4 = 2, /* of ETMv4 and ETE, for A and R profile */
    UNSPOOL_NUMBERING_ETM3 = 3, /* of ETMv3 and PTM, for A and R profile */
    UNSPOOL_NUMBERING_ARM_M = 4
};

struct unspool_event {
    uint16_t kind;
    bool is_taken;           /* the block's last instruction branched */
    uint8_t numbering;       /* of an exception that has a number */
    uint32_t stream;         /* its index */
    int32_t pid, tid;        /* or -1 */
    const char *thread_name; /* "" if unknown */
    uint64_t time;           /* the last that the trace gave, in nanoseconds; 0 if unknown */
    uint64_t address;
    uint64_t value; /* for a block: where it branched to, or 0 if it did not or that is unknown */
    struct unspool_block block;
};

/* A flow decodes on the calling thread, as it is read. */
UNSPOOL_API struct unspool_flow *unspool_flow_open(struct unspool_capture *capture,
                                                   const struct unspool_decode_options *options,
                                                   struct unspool_error *error);

/* Stores up to `room` events of `size` bytes each, and returns how many; 0 only at the end. */
UNSPOOL_API ptrdiff_t unspool_flow_read(struct unspool_flow *flow, struct unspool_event *events, size_t room,
                                        size_t size, struct unspool_error *error);

/* The gap that ended the last batch; false if none did. */
UNSPOOL_API bool unspool_flow_get_gap(const struct unspool_flow *flow, struct unspool_gap *gap, size_t size);
UNSPOOL_API void unspool_flow_close(struct unspool_flow *flow);

/* ---- Counts: how often, which is much faster than in what order ---- */

struct unspool_counts;

/* Decodes the capture. The threads that it starts have ended when it returns. */
UNSPOOL_API struct unspool_counts *unspool_counts_open(struct unspool_capture *capture,
                                                       const struct unspool_decode_options *options,
                                                       struct unspool_error *error);
UNSPOOL_API bool unspool_counts_get_totals(const struct unspool_counts *counts, struct unspool_totals *totals,
                                           size_t size);

/* Blocks overlap where execution entered or left one in the middle, so an instruction's count is the sum over
 * the blocks that hold it. */
struct unspool_block_count {
    uint64_t count;
    struct unspool_block block;
};

/* In order of binary and offset. */
UNSPOOL_API bool unspool_counts_get_block(const struct unspool_counts *counts, size_t index,
                                          struct unspool_block_count *block, size_t size);

/* A branch that was taken, or a system call or return. */
struct unspool_branch_count {
    uint64_t count;
    uint64_t from_offset, to_offset;
    uint32_t from_binary, to_binary; /* UNSPOOL_NO_BINARY if the target is unknown */
    uint8_t instruction;
    uint8_t reserved[7];
};

/* In order of where they are from. */
UNSPOOL_API bool unspool_counts_get_branch(const struct unspool_counts *counts, size_t index,
                                           struct unspool_branch_count *branch, size_t size);

/* The first 65,536 are kept. */
UNSPOOL_API bool unspool_counts_get_gap(const struct unspool_counts *counts, size_t index,
                                        struct unspool_gap *gap, size_t size);
UNSPOOL_API void unspool_counts_close(struct unspool_counts *counts);

/* ---- A warm decoder, for many small traces of the same code ---- */

struct unspool_decoder;

/* The capture must be of bare trace from one source. It gives the code and the protocol; its own trace is not
 * read. */
UNSPOOL_API struct unspool_decoder *unspool_decoder_open(struct unspool_capture *capture,
                                                         struct unspool_error *error);

/* Counts a trace from its first sync point on, and returns the number of its edges. Frames must begin at its
 * first byte. The results replace those of the last trace. The time that it takes depends on this trace
 * alone, and it makes no system call but to get more memory. */
UNSPOOL_API ptrdiff_t unspool_decoder_run(struct unspool_decoder *decoder, const void *trace,
                                          size_t byte_count, struct unspool_error *error);

/* One way out of a branch: to a target, or on to the next instruction if its condition failed. */
struct unspool_edge {
    uint64_t count;
    uint64_t from, to; /* addresses; `to` is 0 if it is unknown */
    uint32_t id;       /* from 0, in the order in which this decoder first saw them, in any trace */
    uint8_t instruction;
    bool is_taken;
    uint8_t reserved[2];
};

/* Stores up to `room` edges of `size` bytes each, from number `index` on, and returns how many. They are in
 * the order in which the trace first took them. */
UNSPOOL_API size_t unspool_decoder_get_edges(const struct unspool_decoder *decoder, size_t index,
                                             struct unspool_edge *edges, size_t room, size_t size);
UNSPOOL_API bool unspool_decoder_get_totals(const struct unspool_decoder *decoder,
                                            struct unspool_totals *totals, size_t size);

/* The first 65,536 are kept. */
UNSPOOL_API bool unspool_decoder_get_gap(const struct unspool_decoder *decoder, size_t index,
                                         struct unspool_gap *gap, size_t size);
UNSPOOL_API void unspool_decoder_close(struct unspool_decoder *decoder);

/* ---- Recording, with trace hardware ---- */

struct unspool_recorder;

enum unspool_recorder_flag {
    UNSPOOL_RECORDER_SNAPSHOTS = 1 /* the rings overwrite themselves, and only snapshots are saved */
};

/* With none of `pid`, `tid` and `cpus`, the calling process is traced. */
struct unspool_recorder_options {
    size_t size;
    int32_t pid;        /* a process, with the threads and children that it starts */
    int32_t tid;        /* or one thread alone */
    const char *cpus;   /* only on these: "0-3,6". With no `pid`, all that runs on them */
    const char *event;  /* as perf spells it: "intel_pt/cyc/u". NULL for the defaults, in user mode */
    const char *filter; /* "filter parse @ ./server" */
    uint64_t ring_size; /* bytes of trace for each CPU or thread; 0 for up to 4 MiB */
    const char
        *build_id_cache; /* a folder, like perf's ~/.debug, that gets the vdso for decoding elsewhere */
    uint64_t flags;
};

/* Creates a perf.data, with tracing stopped. A file that is in the way becomes PATH.old. The recorder has a
 * thread, which takes no signals and is not traced with its process. It cannot be used after a fork by the
 * child. */
UNSPOOL_API struct unspool_recorder *unspool_recorder_open(const char *path,
                                                           const struct unspool_recorder_options *options,
                                                           struct unspool_error *error);

/* These may be repeated, and have taken effect when they return. If the file could not be written meanwhile,
 * recording has ended with what was complete, and they and unspool_recorder_finish give that error. */
UNSPOOL_API bool unspool_recorder_start(struct unspool_recorder *recorder, struct unspool_error *error);
UNSPOOL_API bool unspool_recorder_stop(struct unspool_recorder *recorder, struct unspool_error *error);

/* Saves the trace since the last snapshot, as far as the rings still hold it. */
UNSPOOL_API bool unspool_recorder_snapshot(struct unspool_recorder *recorder, struct unspool_error *error);

struct unspool_recording {
    uint64_t file_bytes, trace_bytes;
    uint64_t losses; /* how often trace was dropped for lack of room */
    uint64_t snapshots;
};

/* Stops and completes the file; with UNSPOOL_RECORDER_SNAPSHOTS, after one last snapshot. `recording` may be
 * NULL, and is also filled if writing failed. */
UNSPOOL_API bool unspool_recorder_finish(struct unspool_recorder *recorder,
                                         struct unspool_recording *recording, size_t size,
                                         struct unspool_error *error);

/* After finishing: what the capture lacks. Show these to your user. */
UNSPOOL_API const char *unspool_recorder_get_warning(const struct unspool_recorder *recorder, size_t index);

/* Finishes first, if that was not done. */
UNSPOOL_API void unspool_recorder_close(struct unspool_recorder *recorder);

/* ---- Arm's PMU events ---- */

struct unspool_pmu;

/* The names of the built-in cores. */
UNSPOOL_API const char *unspool_pmu_known_core(size_t index);

struct unspool_pmu_options {
    size_t size;
    const char *core;   /* such as "cortex-a72"; NULL for this machine's cores */
    const char *tables; /* a folder with more events, in Arm's or Linux's JSON */
};

UNSPOOL_API struct unspool_pmu *unspool_pmu_open(const struct unspool_pmu_options *options,
                                                 struct unspool_error *error);

struct unspool_pmu_event {
    const char *core;
    const char *name;
    const char *alias;       /* Arm's name where that differs, or NULL */
    const char *description; /* or NULL */
    uint64_t code;
};

/* A machine that is not Arm's has none, unless a core was named. */
UNSPOOL_API bool unspool_pmu_get_event(const struct unspool_pmu *pmu, size_t index,
                                       struct unspool_pmu_event *event, size_t size);

/* `type`, `config` and the exclusions are those of struct perf_event_attr. */
struct unspool_pmu_encoding {
    const char *core;   /* or NULL, if it is the same on all */
    const char *name;   /* as the tables spell it, or NULL */
    const int *cpus;    /* the only ones to open it on; valid until the next encoding */
    uint32_t cpu_count; /* 0 for any */
    uint32_t type;
    uint64_t config[4];
    uint32_t evtsel;     /* if `is_core_event`: the register as libpfm4 gives it */
    uint32_t pmevtyper;  /* and as the hardware wants it */
    uint32_t part_count; /* where cores differ, there is a part for each cluster that has the event */
    bool exclude_user, exclude_kernel, exclude_hv, exclude_guest;
    bool is_core_event;
    uint8_t reserved[7];
};

/* Encodes "[CORE::]EVENT[:u][:k][:hv]" or "PMU/TERM=VALUE/". Begin with part 0. */
UNSPOOL_API bool unspool_pmu_encode(struct unspool_pmu *pmu, const char *event, uint32_t part,
                                    struct unspool_pmu_encoding *encoding, size_t size,
                                    struct unspool_error *error);
UNSPOOL_API void unspool_pmu_close(struct unspool_pmu *pmu);

#ifdef __cplusplus
}
#endif

#endif
