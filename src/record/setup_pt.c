/* Intel PT's defaults, which are perf's, and the capabilities that each term needs. */
#include "record/setup_parts.h"

#include <inttypes.h>

#if defined(__x86_64__) || defined(__i386__)
#include <cpuid.h>
#endif

static const struct requirement {
    const char *term, *capability;
    const char *values; /* the capability that has a bit for each valid value, or NULL */
} requirements[] = {
    {"cyc", "psb_cyc", NULL},
    {"cyc_thresh", "psb_cyc", "cycle_thresholds"},
    {"psb_period", "psb_cyc", "psb_periods"},
    {"mtc", "mtc", NULL},
    {"mtc_period", "mtc", "mtc_periods"},
    {"pwr_evt", "power_event_trace", NULL},
    {"ptw", "ptwrite", NULL},
    {"fup_on_ptw", "ptwrite", NULL},
    {"event", "event_trace", NULL},
    {"notnt", "tnt_disable", NULL},
};

/* The valid period that is nearest to 3, from below if possible. */
static uint64_t usual_period(uint64_t valid)
{
    return valid & 15 ? highest_bit(valid & 15) : lowest_bit(valid);
}

static void set_defaults(struct trace_setup *setup)
{
    const struct pmu *pmu = &setup->pmu;
    uint64_t mtc_periods = pmu_capability(pmu, "mtc", 0) ? pmu_capability(pmu, "mtc_periods", 0) : 0;
    uint64_t psb_periods = pmu_capability(pmu, "psb_cyc", 0) ? pmu_capability(pmu, "psb_periods", 0) : 0;
    pmu_set(pmu, "tsc", 1, &setup->attr);
    if (mtc_periods) {
        pmu_set(pmu, "mtc", 1, &setup->attr);
        pmu_set(pmu, "mtc_period", usual_period(mtc_periods), &setup->attr);
    }
    if (psb_periods)
        pmu_set(pmu, "psb_period", usual_period(psb_periods), &setup->attr);
    pmu_set(pmu, "branch", 1, &setup->attr);
}

static bool refuse_value(const char *term, uint64_t value, uint64_t valid, struct error *error)
{
    AUTO(buffer_free) struct buffer list = {0};
    for (; valid; valid &= valid - 1)
        buffer_printf(&list, "%s%u", list.size ? ", " : "", lowest_bit(valid));
    return FAIL(error, "this CPU does not support %s=%" PRIu64 "; it takes %s", term, value,
                list.size ? buffer_text(&list) : "no value");
}

static bool meets(const struct trace_setup *setup, const struct requirement *needs, struct error *error)
{
    uint64_t value = setup_term(setup, needs->term);
    /* For the others 0 means off, but for MTC it is a period like any other. */
    bool is_used = value || (strcmp(needs->term, "mtc_period") == 0 && setup_term(setup, "mtc"));
    if (is_used && !pmu_capability(&setup->pmu, needs->capability, 0))
        return FAIL(error, "this CPU does not support %s (its caps/%s is 0); leave the term out", needs->term,
                    needs->capability);
    uint64_t valid = needs->values ? pmu_capability(&setup->pmu, needs->values, 0) : UINT64_MAX;
    return !is_used || (value < 64 && (valid & BIT(value))) || refuse_value(needs->term, value, valid, error);
}

static bool check_terms(const struct trace_setup *setup, struct error *error)
{
    uint64_t unknown = setup->attr.fields.config;
    VEC_EACH (format, &setup->pmu.formats)
        unknown &= format->word == ATTR_CONFIG ? ~format->mask : UINT64_MAX;
    if (unknown)
        return FAIL(error, "bit %u of config belongs to no term of intel_pt", lowest_bit(unknown));
    if (setup->spec.sink)
        return FAIL(error, "intel_pt has no sinks; leave out @%s", setup->spec.sink);
    for (size_t i = 0; i < COUNT_OF(requirements); i++)
        if (!meets(setup, &requirements[i], error))
            return false;
    return !setup_term(setup, "fup_on_ptw") || setup_term(setup, "ptw") ||
           FAIL(error, "fup_on_ptw needs the term ptw too");
}

bool setup_pt(struct trace_setup *setup, const struct setup_request *request, struct error *error)
{
    setup->protocol = "Intel PT";
    set_defaults(setup);
    if (!setup_apply_terms(setup, error))
        return false;
    /* Without this bit the kernel overrides `branch`, and the file would misdescribe the trace. */
    pmu_set(&setup->pmu, "pt", 1, &setup->attr);
    if (!check_terms(setup, error))
        return false;

    uint64_t kvm_mode = 0;
    system_read_number(request->root, "sys/module/kvm_intel/parameters/pt_mode", 10, &kvm_mode);
    setup->attr.fields.exclude_guest = kvm_mode == 1;
    setup->wants_switches = !request->per_thread && setup_term(setup, "tsc");
    if (!request->per_thread && !setup->wants_switches)
        warnings_add(request->warnings, "without tsc, the threads in a CPU's trace cannot be told apart; "
                                        "add --per-thread");
    VEC_EACH (cpu, request->cpus)
        if (!VEC_PUSH(&setup->cpus, *cpu))
            return FAIL_MEMORY(error);
    return true;
}

/* Kernels before 4.7 do not publish the ratio. */
static void read_clock_ratio(const struct pmu *pmu, uint64_t *numerator, uint64_t *denominator)
{
    AUTO_FREE char *ratio = system_read(pmu->path, "tsc_art_ratio");
    if (ratio) {
        char *end;
        *numerator = strtoull(ratio, &end, 10);
        *denominator = *end == ':' ? strtoull(end + 1, NULL, 10) : 0;
        return;
    }
#if defined(__x86_64__) || defined(__i386__)
    unsigned eax = 0, ebx = 0, ecx, edx;
    __get_cpuid(0x15, &eax, &ebx, &ecx, &edx);
    *numerator = ebx;
    *denominator = eax;
#endif
}

void describe_pt(const struct trace_setup *setup, const struct trace_facts *facts,
                 const struct time_conversion *time, struct perf_writer *writer)
{
    const struct pmu *pmu = &setup->pmu;
    uint64_t words[PT_INFO_WORDS] = {
        [PT_INFO_PMU_TYPE] = pmu->type,
        [PT_INFO_TIME_SHIFT] = time->shift,
        [PT_INFO_TIME_MULTIPLIER] = time->multiplier,
        [PT_INFO_TIME_ZERO] = time->zero,
        [PT_INFO_HAS_TIME_ZERO] = time->is_known,
        [PT_INFO_TSC_MASK] = pmu_mask(pmu, "tsc"),
        [PT_INFO_NORETCOMP_MASK] = pmu_mask(pmu, "noretcomp"),
        [PT_INFO_SWITCH_MODE] = facts->switches,
        [PT_INFO_SNAPSHOT] = facts->is_snapshot,
        [PT_INFO_PER_CPU] = !facts->per_thread,
        [PT_INFO_MTC_MASK] = pmu_mask(pmu, "mtc"),
        [PT_INFO_MTC_PERIOD_MASK] = pmu_mask(pmu, "mtc_period"),
        [PT_INFO_CYC_MASK] = pmu_mask(pmu, "cyc"),
    };
    read_clock_ratio(pmu, &words[PT_INFO_TSC_PER_CTC_NUMERATOR], &words[PT_INFO_TSC_PER_CTC_DENOMINATOR]);
    system_read_number(pmu->path, "max_nonturbo_ratio", 10, &words[PT_INFO_NOMINAL_RATIO]);
    perf_record_pt_info(writer, words, facts->filter, pmu_capability(pmu, "event_trace", 0));
}
