/* Works out how to program a trace PMU, intel_pt or cs_etm, from an event such as "intel_pt/cyc/u".
 *
 * The result is a perf_event_attr, and what the file must say about the hardware for a decoder. Every term is
 * checked against the capabilities in sysfs before anything is opened, because the drivers explain nothing:
 * they refuse a bad option with a bare EINVAL or, on CoreSight, just produce an empty trace. */
#pragma once

#include "capture/perf/writer.h"
#include "pmu/pmu.h"
#include "record/functions.h"
#include "record/recording.h"

/* The length that the kernel demands of a breakpoint on execution. */
#if defined(__x86_64__) || defined(__i386__)
enum { CODE_BREAKPOINT_LENGTH = sizeof(long) };
#elif defined(__arm__)
enum { CODE_BREAKPOINT_LENGTH = 2 };
#else
enum { CODE_BREAKPOINT_LENGTH = 4 };
#endif

enum trace_kind { TRACE_PT, TRACE_CORESIGHT };

/* The caller sets the fields up to `warnings`, and zeroes the rest. */
struct trace_setup {
    const char *root;            /* see pmu/system.h */
    const char *event;           /* NULL for the defaults, in user mode */
    const cpu_list *wanted_cpus; /* where the trace is wanted */
    bool per_thread;
    bool has_samplers, is_sampled; /* other events are sampled, and their samples carry the trace */
    struct buffer *warnings;       /* gets what the user should know about the result */

    enum trace_kind kind;
    const char *protocol;
    struct pmu pmu;
    struct event_spec spec;
    union event_attr attr; /* has only the type, the config words and the excluded modes */
    cpu_list cpus;         /* those of the wanted ones that can be traced */
    bool wants_switches;   /* the decoder will need records of context switches */
    bool starts_paused;
    bool needs_flushing; /* the sink hands over its trace only when tracing stops */
    uint64_t max_filters;
    VEC(struct perf_etm_unit) units;
};

/* What the file must also say, and is known only once the events are open. */
struct trace_facts {
    const struct perf_event_mmap_page *page; /* of any ring buffer */
    const char *filter;
    bool is_snapshot, per_thread;
    enum { SWITCHES_NONE, SWITCHES_OF_TASKS = 2, SWITCHES_OF_CPUS = 3 } switches; /* as perf numbers them */
};

/* Returns the name of the machine's trace PMU, or fails with ERROR_NO_HARDWARE and the likely reason. */
const char *trace_pmu_find(const char *root, struct error *error);

/* Whether an event, as the user wrote it, is a trace rather than something to count. */
bool event_is_trace(const char *event);

/* The set-up must be freed even if this fails. */
bool trace_setup_make(struct trace_setup *setup, struct error *error);
void trace_setup_free(struct trace_setup *setup);

/* Returns the value of a term, or 0 if the PMU has no such term. */
uint64_t trace_setup_term(const struct trace_setup *setup, const char *term);

/* Writes the TIME_CONV and AUXTRACE_INFO records. */
void trace_setup_describe(const struct trace_setup *setup, const struct trace_facts *facts,
                          struct perf_writer *writer);

struct filter_context {
    const struct trace_setup *setup;
    const char *default_file; /* for a filter without a file, if only user mode is traced */
    bool is_cpu_wide;
};

/* Checks that the hardware can take the address filters (filter.c) in `text`, and appends them to `out` in
 * the kernel's syntax. */
bool filter_translate(const char *text, const struct filter_context *context, struct buffer *out,
                      struct error *error);

struct filter_range {
    char path[PATH_MAX]; /* with no symbolic links */
    struct code_extent extent;
};

typedef VEC(struct filter_range) filter_ranges;

/* The same for the emulator, which takes any number of ranges of files, and nothing else. */
bool filter_list_ranges(const char *text, const char *default_file, filter_ranges *ranges,
                        struct buffer *warnings, struct error *error);
