#include "record/readiness.h"

#include "record/child.h"
#include "record/setup_parts.h"
#include "record/taps.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

static void begin_line(struct buffer *out, const char *topic)
{
    buffer_printf(out, "%s:%*s", topic, (int)(16 - strlen(topic)), "");
}

static void add_line(struct buffer *out, const char *topic, const char *verdict, const char *detail)
{
    begin_line(out, topic);
    buffer_printf(out, "%s%s\n", verdict, detail);
}

static void add_warnings(struct buffer *out, const struct buffer *warnings)
{
    for (size_t i = 0; warnings_get(warnings, i); i++)
        add_line(out, "note", "", warnings_get(warnings, i));
}

/* A term is usable if a set-up takes it, on its own or with the term that it refines. */
static bool takes_term(const struct setup_request *usual, const struct trace_setup *setup, const char *term)
{
    static const char *const companions[] = {"", ",ptw", ",cycacc"};
    uint64_t usual_value = setup_term(setup, term);
    for (size_t i = 0; i < COUNT_OF(companions); i++) {
        char event[128];
        AUTO(buffer_free) struct buffer warnings = {0};
        AUTO(trace_setup_free) struct trace_setup trial;
        struct setup_request request = {usual->root, event, usual->cpus, usual->per_thread, &warnings};
        struct error ignored;
        snprintf(event, sizeof event, "%s/%s=%" PRIu64 "%s/u", setup->pmu.name, term, MAX(usual_value, 1),
                 companions[i]);
        if (trace_setup_make(&trial, &request, &ignored) && warnings.size <= usual->warnings->size)
            return true;
    }
    return false;
}

static void add_terms(struct buffer *out, const struct setup_request *request,
                      const struct trace_setup *setup)
{
    begin_line(out, "default event");
    buffer_printf(out, "%s/", setup->pmu.name);
    const char *comma = "";
    VEC_EACH (format, &setup->pmu.formats) {
        uint64_t value = setup_term(setup, format->name);
        if (!value)
            continue;
        buffer_printf(out, value > 1 ? "%s%s=%" PRIu64 : "%s%s", comma, format->name, value);
        comma = ",";
    }
    buffer_add_text(out, "/u\n");
    begin_line(out, "terms");
    VEC_EACH (format, &setup->pmu.formats)
        if (takes_term(request, setup, format->name))
            buffer_printf(out, "%s ", format->name);
    out->size -= !out->failed;
    buffer_add_byte(out, '\n');
}

static void add_hardware(struct buffer *out, const struct setup_request *request,
                         const struct trace_setup *setup)
{
    AUTO(name_list_free) name_list sinks = {0};
    struct error ignored;
    begin_line(out, "trace hardware");
    buffer_printf(out, "%s (%s), on %zu of %zu CPUs\n", setup->protocol, setup->pmu.name, setup->cpus.count,
                  request->cpus->count);
    add_terms(out, request, setup);
    system_list(setup->pmu.path, "sinks", &sinks, &ignored);
    VEC_EACH (sink, &sinks)
        add_line(out, "sink", "@", *sink);
    begin_line(out, "address filters");
    buffer_printf(out, "%u\n", setup->max_filters);
    add_warnings(out, request->warnings);
}

/* Opens the events of a recording of this very process, or of whole CPUs, and never starts them. */
static bool add_trial(struct buffer *out, const char *topic, const char *root, struct trace_setup *setup,
                      bool is_cpu_wide)
{
    AUTO(scope_free) struct scope scope;
    AUTO(taps_close) struct taps taps = {0};
    AUTO(buffer_free) struct buffer warnings = {0};
    struct error error;
    const struct taps_request request = {
        .root = root, .setup = setup, .scope = &scope, .filter = "", .warnings = &warnings};
    bool works = scope_make(&scope, &(struct scope_request){.held = getpid(), .all_cpus = is_cpu_wide}, root,
                            &error) &&
                 taps_open(&taps, &request, &error);
    if (works)
        error_set(&error, "with %zu KiB of trace for each CPU", taps.all.items[0].ring.trace_size >> 10);
    add_line(out, topic, works ? "yes, " : "no: ", error.message);
    return works;
}

static bool add_tracing(struct buffer *out, const char *root)
{
    AUTO(cpu_list_free) cpu_list cpus = {0};
    AUTO(buffer_free) struct buffer warnings = {0};
    AUTO(trace_setup_free) struct trace_setup setup = {0};
    const struct setup_request request = {.root = root, .cpus = &cpus, .warnings = &warnings};
    struct error error;
    if (!system_online_cpus(root, &cpus, &error) || !trace_setup_make(&setup, &request, &error)) {
        add_line(out, "trace hardware", "no: ", error.message);
        return false;
    }
    add_hardware(out, &request, &setup);
    bool works = add_trial(out, "own programs", root, &setup, false);
    add_trial(out, "whole CPUs", root, &setup, true);
    setup.attr.fields.exclude_kernel = 0;
    add_trial(out, "the kernel", root, &setup, false);
    add_line(out, "--kcore", access("/proc/kcore", R_OK) == 0 ? "yes" : "no: /proc/kcore cannot be read", "");
    add_line(out, "--trigger",
             pmu_exists(root, "breakpoint") ? "yes" : "no: there are no hardware breakpoints", "");
    return works;
}

static void add_emulators(struct buffer *out)
{
    static const char *const names[] = {"qemu-x86_64", "qemu-i386", "qemu-aarch64", "qemu-arm"};
    AUTO(buffer_free) struct buffer found = {0};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        AUTO_FREE char *path = program_path(names[i]);
        if (path)
            buffer_printf(&found, " %s", names[i]);
    }
    add_line(out, "--emulate", found.size ? "yes, with" : "no: install QEMU's user mode (Debian's qemu-user)",
             buffer_text(&found));
}

bool readiness_report(const char *root, struct buffer *out)
{
    bool works = add_tracing(out, root);
    add_emulators(out);
    return works;
}
