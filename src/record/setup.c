#include "record/setup_parts.h"

static const char *const pmu_of_kind[] = {[TRACE_PT] = "intel_pt", [TRACE_CORESIGHT] = "cs_etm"};

const char *trace_pmu_name(const char *root)
{
    for (size_t i = 0; i < COUNT_OF(pmu_of_kind); i++)
        if (pmu_exists(root, pmu_of_kind[i]))
            return pmu_of_kind[i];
    return NULL;
}

static const char *cause_of_absence(const char *cpuinfo)
{
    if (strstr(cpuinfo, "CPU implementer"))
        return "CoreSight needs firmware that describes it and its drivers, such as coresight-etm4x";
    if (strstr(cpuinfo, " intel_pt"))
        return "the CPU has Intel PT, but the kernel has no driver for it";
    if (strstr(cpuinfo, " hypervisor"))
        return "it is a virtual machine, whose host does not pass Intel PT on";
    return "it takes an Intel CPU since Broadwell, or an Arm one with CoreSight";
}

void trace_explain_absence(const char *root, struct error *error)
{
    AUTO_FREE char *cpuinfo = system_read(root, "proc/cpuinfo");
    error_set(error, "this machine has no trace hardware (no intel_pt or cs_etm PMU): %s",
              cause_of_absence(cpuinfo ? cpuinfo : ""));
}

bool event_is_trace(const char *event)
{
    event += strspn(event, " ");
    size_t length = strcspn(event, "/:, ");
    for (size_t i = 0; i < COUNT_OF(pmu_of_kind); i++)
        if (length == strlen(pmu_of_kind[i]) && strncmp(event, pmu_of_kind[i], length) == 0)
            return true;
    return false;
}

bool setup_apply_terms(struct trace_setup *setup, struct error *error)
{
    VEC_EACH (term, &setup->spec.terms)
        if (!pmu_apply(&setup->pmu, term, &setup->attr, error))
            return false;
    return true;
}

bool setup_names_term(const struct trace_setup *setup, const char *term)
{
    VEC_EACH (given, &setup->spec.terms)
        if (strcmp(given->name, term) == 0)
            return true;
    return false;
}

static bool choose_pmu(struct trace_setup *setup, const struct setup_request *request, struct error *error)
{
    const char *present = trace_pmu_name(request->root);
    if (!present) {
        trace_explain_absence(request->root, error);
        return false;
    }
    if (!event_spec_parse(&setup->spec, request->event ? request->event : present, error))
        return false;
    if (strcmp(setup->spec.pmu, present) != 0)
        return FAIL(error, "this machine traces with %s, not %s", present, setup->spec.pmu);
    setup->spec.user |= !request->event;
    setup->kind = present == pmu_of_kind[TRACE_PT] ? TRACE_PT : TRACE_CORESIGHT;
    return pmu_open(&setup->pmu, request->root, present, error);
}

bool trace_setup_make(struct trace_setup *setup, const struct setup_request *request, struct error *error)
{
    *setup = (struct trace_setup){0};
    if (!choose_pmu(setup, request, error))
        return false;
    const struct event_spec *spec = &setup->spec;
    setup->attr = event_attr_of(setup->pmu.type, 0);
    if (spec->user || spec->kernel || spec->hypervisor) {
        setup->attr.fields.exclude_user = !spec->user;
        setup->attr.fields.exclude_kernel = !spec->kernel;
        setup->attr.fields.exclude_hv = !spec->hypervisor;
    }
    uint64_t max_filters = 0;
    system_read_number(setup->pmu.path, "nr_addr_filters", 10, &max_filters);
    setup->max_filters = (unsigned)max_filters;
    return setup->kind == TRACE_PT ? setup_pt(setup, request, error) : setup_coresight(setup, request, error);
}

void trace_setup_free(struct trace_setup *setup)
{
    pmu_close(&setup->pmu);
    event_spec_free(&setup->spec);
    cpu_list_free(&setup->cpus);
    VEC_FREE(&setup->units);
}

/* The kernel changes these fields under a sequence lock. */
static struct time_conversion read_time_conversion(const volatile struct perf_event_mmap_page *page)
{
    for (;;) {
        uint32_t sequence = __atomic_load_n(&page->lock, __ATOMIC_ACQUIRE);
        struct time_conversion time = {.is_known = page->cap_user_time_zero && page->time_mult,
                                       .shift = page->time_shift,
                                       .multiplier = page->time_mult,
                                       .zero = page->time_zero};
        __atomic_thread_fence(__ATOMIC_ACQUIRE);
        if (page->lock == sequence && sequence % 2 == 0)
            return time.is_known ? time : (struct time_conversion){0};
    }
}

void trace_setup_describe(const struct trace_setup *setup, const struct trace_facts *facts,
                          struct perf_writer *writer)
{
    struct time_conversion time = read_time_conversion(facts->page);
    if (time.is_known)
        perf_record_time_conversion(writer, time.shift, time.multiplier, time.zero);
    if (setup->kind == TRACE_PT)
        describe_pt(setup, facts, &time, writer);
    else
        describe_coresight(setup, facts, writer);
}
