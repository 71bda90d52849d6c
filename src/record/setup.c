#include "record/setup.h"

#include "capture/perf/aux.h"
#include "capture/time.h"
#include "record/samplers.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#if defined(__x86_64__) || defined(__i386__)
#include <cpuid.h>
#endif

static const char *const pmu_of_kind[] = {[TRACE_PT] = "intel_pt", [TRACE_CORESIGHT] = "cs_etm"};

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

const char *trace_pmu_find(const char *root, struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(pmu_of_kind); i++)
        if (pmu_exists(root, pmu_of_kind[i]))
            return pmu_of_kind[i];
    AUTO_FREE char *cpuinfo = system_read(root, "proc/cpuinfo");
    error_set_as(error, ERROR_NO_HARDWARE,
                 "this machine has no trace hardware (no intel_pt or cs_etm PMU): %s",
                 cause_of_absence(cpuinfo ? cpuinfo : ""));
    return NULL;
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

uint64_t trace_setup_term(const struct trace_setup *setup, const char *term)
{
    return pmu_get(&setup->pmu, term, &setup->attr);
}

static bool apply_aux_action(struct trace_setup *setup, const char *value, struct error *error)
{
    uint64_t action;
    if (!aux_action_parse(value, &action, error))
        return false;
    event_attr_set_aux_action(&setup->attr, action);
    setup->starts_paused = true;
    return action == AUX_ACTION_START_PAUSED ||
           FAIL(error, "only another event can pause or resume the trace");
}

/* Sets the terms that the user wrote, which override the defaults. */
static bool apply_terms(struct trace_setup *setup, struct error *error)
{
    VEC_EACH (term, &setup->spec.terms)
        if (!(strcmp(term->name, "aux-action") == 0 ? apply_aux_action(setup, term->value, error)
                                                    : pmu_apply(&setup->pmu, term, &setup->attr, error)))
            return false;
    return true;
}

static bool names_term(const struct trace_setup *setup, const char *term)
{
    VEC_EACH (given, &setup->spec.terms)
        if (strcmp(given->name, term) == 0)
            return true;
    return false;
}

/* Intel PT. Each of these terms needs a capability, which is a file in the PMU's `caps` folder. */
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

/* Picks the valid period that is nearest to 3, from below if possible. */
static uint64_t default_period(uint64_t valid)
{
    return valid & 15 ? highest_bit(valid & 15) : lowest_bit(valid);
}

/* The defaults are those of perf (intel_pt_default_config), so that both record the same trace. */
static void set_pt_defaults(struct trace_setup *setup)
{
    const struct pmu *pmu = &setup->pmu;
    uint64_t mtc_periods = pmu_capability(pmu, "mtc") ? pmu_capability(pmu, "mtc_periods") : 0;
    uint64_t psb_periods = pmu_capability(pmu, "psb_cyc") ? pmu_capability(pmu, "psb_periods") : 0;
    pmu_set(pmu, "tsc", 1, &setup->attr);
    if (mtc_periods) {
        pmu_set(pmu, "mtc", 1, &setup->attr);
        pmu_set(pmu, "mtc_period", default_period(mtc_periods), &setup->attr);
    }
    /* A sample can be decoded only from a sync point, so there they are as close as can be. */
    if (psb_periods && !setup->is_sampled)
        pmu_set(pmu, "psb_period", default_period(psb_periods), &setup->attr);
    pmu_set(pmu, "branch", 1, &setup->attr);
}

static bool meets(const struct trace_setup *setup, const struct requirement *needs, struct error *error)
{
    uint64_t value = trace_setup_term(setup, needs->term);
    /* For the other terms 0 means off, but an mtc_period of 0 is a period like any other. */
    bool is_used = value || (strcmp(needs->term, "mtc_period") == 0 && trace_setup_term(setup, "mtc"));
    if (is_used && !pmu_capability(&setup->pmu, needs->capability))
        return FAIL(error, "this CPU does not support %s (its caps/%s is 0); leave the term out", needs->term,
                    needs->capability);
    uint64_t valid = needs->values ? pmu_capability(&setup->pmu, needs->values) : UINT64_MAX;
    if (!is_used || (value < 64 && (valid & BIT(value))))
        return true;
    AUTO(buffer_free) struct buffer list = {0};
    for (; valid; valid &= valid - 1)
        buffer_printf(&list, "%s%u", list.size ? ", " : "", lowest_bit(valid));
    return FAIL(error, "this CPU does not support %s=%" PRIu64 "; it takes %s", needs->term, value,
                list.size ? buffer_text(&list) : "no value");
}

static bool check_pt_terms(const struct trace_setup *setup, struct error *error)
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
    return !trace_setup_term(setup, "fup_on_ptw") || trace_setup_term(setup, "ptw") ||
           FAIL(error, "fup_on_ptw needs the term ptw too");
}

static bool setup_pt(struct trace_setup *setup, struct error *error)
{
    setup->protocol = "Intel PT";
    set_pt_defaults(setup);
    if (!apply_terms(setup, error))
        return false;
    /* Without the `pt` bit, the kernel ignores `branch` and always traces branches. The attr in the file
     * would then not describe the trace. */
    pmu_set(&setup->pmu, "pt", 1, &setup->attr);
    if (!check_pt_terms(setup, error))
        return false;

    /* If KVM gives Intel PT to its guests (pt_mode=1), the host may not trace them. */
    uint64_t kvm_mode = 0;
    system_read_number(setup->root, "sys/module/kvm_intel/parameters/pt_mode", 10, &kvm_mode);
    setup->attr.fields.exclude_guest = kvm_mode == 1;
    setup->wants_switches = !setup->per_thread && trace_setup_term(setup, "tsc");
    if (!setup->per_thread && !setup->wants_switches)
        warnings_add(setup->warnings, "without tsc, the threads in a CPU's trace cannot be told apart; "
                                      "add --per-thread");
    VEC_EACH (cpu, setup->wanted_cpus)
        if (!VEC_PUSH(&setup->cpus, *cpu))
            return FAIL_MEMORY(error);
    return true;
}

/* Reads the ratio of the TSC to the crystal clock. Before Linux 4.7, only CPUID tells it. */
static void read_clock_ratio(const struct pmu *pmu, uint64_t *numerator, uint64_t *denominator)
{
    AUTO_FREE char *ratio = system_read(pmu->path, "tsc_art_ratio");
    if (ratio) {
        sscanf(ratio, "%" SCNu64 ":%" SCNu64, numerator, denominator);
        return;
    }
#if defined(__x86_64__) || defined(__i386__)
    unsigned eax = 0, ebx = 0, ecx, edx;
    __get_cpuid(0x15, &eax, &ebx, &ecx, &edx);
    *numerator = ebx;
    *denominator = eax;
#endif
}

static void describe_pt(const struct trace_setup *setup, const struct trace_facts *facts,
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
    perf_record_pt_info(writer, words, facts->filter, pmu_capability(pmu, "event_trace"));
}

/* CoreSight. The kernel programs each CPU's trace unit from the attr, but does not reveal the configuration
 * register that results. A decoder needs it, so it is worked out again here: TRCCONFIGR for ETMv4 and ETE,
 * and ETMCR for ETMv3 and PTM. */
enum feature { BROADCAST, CYCLES, CONTEXT_EL1, CONTEXT_EL2, TIMESTAMPS, RETURN_STACK, FEATURES };

static const struct {
    const char *term;
    uint32_t trcconfigr, etmcr;
} features[FEATURES] = {
    [BROADCAST] = {"branch_broadcast", TRCCONFIGR_BRANCH_BROADCAST, ETMCR_BRANCH_BROADCAST},
    [CYCLES] = {"cycacc", TRCCONFIGR_CYCLE_COUNTS, ETMCR_CYCLE_COUNTS},
    [CONTEXT_EL1] = {"contextid1", TRCCONFIGR_CONTEXT_ID, 1 << 14},
    [CONTEXT_EL2] = {"contextid2", TRCCONFIGR_VMID | TRCCONFIGR_VMID_IS_CONTEXT_ID, 0},
    [TIMESTAMPS] = {"timestamp", TRCCONFIGR_TIMESTAMPS, ETMCR_TIMESTAMPS},
    [RETURN_STACK] = {"retstack", TRCCONFIGR_RETURN_STACK, ETMCR_RETURN_STACK},
};

static const char *const register_files[ETM_REGISTER_COUNT] = {
    [TRCIDR0] = "trcidr/trcidr0",
    [TRCIDR1] = "trcidr/trcidr1",
    [TRCIDR2] = "trcidr/trcidr2",
    [TRCIDR8] = "trcidr/trcidr8",
    [TRCAUTHSTATUS] = "mgmt/trcauthstatus",
    [TRCDEVARCH] = "mgmt/trcdevarch",
    [ETMCCER] = "mgmt/etmccer",
    [ETMIDR] = "mgmt/etmidr",
};

/* Older kernels have only `contextid`, which is that of EL1. In newer ones, `contextid` is an alias of
 * `contextid1` or `contextid2`, whichever holds the thread's id. */
static const char *term_of(const struct trace_setup *setup, enum feature feature)
{
    bool is_old = feature == CONTEXT_EL1 && !pmu_format(&setup->pmu, features[feature].term);
    return is_old ? "contextid" : features[feature].term;
}

/* The fields are those of Arm's ETM architecture specifications. */
static bool unit_has(const struct etm_config *unit, enum feature feature)
{
    uint32_t idr0 = unit->registers[TRCIDR0], idr2 = unit->registers[TRCIDR2];
    if (!etm_is_v4_or_later(unit))
        return feature == TIMESTAMPS     ? unit->registers[ETMCCER] & BIT(22)
               : feature == RETURN_STACK ? unit->registers[ETMCCER] & BIT(23)
                                         : feature != CONTEXT_EL2;
    switch (feature) {
    case BROADCAST: return idr0 & BIT(5);
    case CYCLES: return idr0 & BIT(7);
    case CONTEXT_EL1: return bit_field(idr2, 9, 5) == 4;
    case CONTEXT_EL2: return bit_field(idr2, 30, 29) && bit_field(idr2, 14, 10) >= 4;
    case TIMESTAMPS: return bit_field(idr0, 28, 24);
    default: return idr0 & BIT(9);
    }
}

static bool all_units_have(const struct trace_setup *setup, enum feature feature)
{
    VEC_EACH (unit, &setup->units)
        if (!unit_has(&unit->config, feature))
            return false;
    return true;
}

static bool read_unit(const struct pmu *pmu, int cpu, struct perf_etm_unit *unit)
{
    struct short_text folder = text_printf("%s/cpu%d", pmu->path, cpu);
    uint32_t *registers = unit->config.registers;
    uint64_t value, found = 0, timestamp_source = (uint64_t)-1;
    for (size_t i = 0; i < ETM_REGISTER_COUNT; i++) {
        if (register_files[i] && system_read_number(folder.text, register_files[i], 16, &value)) {
            registers[i] = (uint32_t)value;
            found |= BIT(i);
        }
    }
    if (!(found & (BIT(TRCIDR0) | BIT(ETMCCER))))
        return false;
    unit->config.family = (registers[TRCDEVARCH] & 0xffff) == 0x5a13 ? ETM_ETE
                          : found & BIT(TRCIDR0)                     ? ETM_V4
                          : bit_field(registers[ETMIDR], 11, 8) == 3 ? ETM_PTM
                                                                     : ETM_V3;
    /* This is the ID that older kernels use. Newer ones announce theirs in records, which a decoder prefers.
     */
    registers[etm_is_v4_or_later(&unit->config) ? TRCTRACEIDR : ETMTRACEIDR] = fixed_trace_id(cpu);
    system_read_number(folder.text, "ts_source", 10, &timestamp_source);
    unit->timestamp_source = (int)timestamp_source;
    unit->cpu = cpu;
    return true;
}

static bool read_units(struct trace_setup *setup, struct error *error)
{
    static const char *const protocols[] = {
        [ETM_V3] = "ETMv3", [ETM_PTM] = "PTM", [ETM_V4] = "ETMv4", [ETM_ETE] = "ETE"};
    VEC_EACH (cpu, setup->wanted_cpus) {
        struct perf_etm_unit unit = {0};
        if (!read_unit(&setup->pmu, *cpu, &unit))
            warnings_add(setup->warnings, "CPU %d has no trace unit, so what runs there is not traced", *cpu);
        else if (!VEC_PUSH(&setup->units, unit) || !VEC_PUSH(&setup->cpus, *cpu))
            return FAIL_MEMORY(error);
        if (bit_field(unit.config.registers[TRCAUTHSTATUS], 3, 2) == 2)
            warnings_add(setup->warnings, "the firmware forbids tracing on CPU %d (TRCAUTHSTATUS)", *cpu);
    }
    if (!setup->units.count)
        return FAIL(error, "none of those CPUs has a trace unit; load its driver, such as coresight-etm4x");
    setup->protocol = protocols[setup->units.items[0].config.family];
    return true;
}

/* In any other PID namespace the driver leaves context IDs off, as they would reveal the host's thread ids.
 * The number is PROC_PID_INIT_INO in Linux. */
static bool is_in_first_pid_namespace(const char *root)
{
    char link[32] = "";
    return readlink(text_printf("%s/proc/self/ns/pid", root).text, link, sizeof link - 1) < 0 ||
           strcmp(link, "pid:[4026531836]") == 0;
}

/* In older kernels `timestamp` is one bit. In newer ones a value n asks for a timestamp every 2^(n-1) cycles,
 * and the highest for none between sync points. At 1 they would be most of the trace. */
static uint64_t usual_timestamp(const struct pmu *pmu)
{
    enum { EVERY_1024_CYCLES = 11 };
    uint64_t highest = low_bits(count_bits(pmu_mask(pmu, "timestamp")));
    return highest > 1 ? MIN(EVERY_1024_CYCLES, highest - 1) : 1;
}

/* Many threads share one CPU's trace, so by default it says which thread runs, and when. A thread's own trace
 * needs the time only if samples are to be placed in it. */
static void set_etm_defaults(struct trace_setup *setup)
{
    const struct pmu *pmu = &setup->pmu;
    bool is_at_el2 = pmu_mask(pmu, "contextid") == pmu_mask(pmu, "contextid2");
    bool names_context = names_term(setup, "contextid1") || names_term(setup, "contextid2");
    if ((!setup->per_thread || setup->has_samplers) && all_units_have(setup, TIMESTAMPS))
        pmu_set(pmu, "timestamp", usual_timestamp(pmu), &setup->attr);
    if (!setup->per_thread && etm_is_v4_or_later(&setup->units.items[0].config) && !names_context &&
        all_units_have(setup, is_at_el2 ? CONTEXT_EL2 : CONTEXT_EL1))
        pmu_set(pmu, "contextid", 1, &setup->attr);
}

static void drop_hidden_contexts(struct trace_setup *setup)
{
    const char *el1 = term_of(setup, CONTEXT_EL1), *el2 = term_of(setup, CONTEXT_EL2);
    if ((!trace_setup_term(setup, el1) && !trace_setup_term(setup, el2)) ||
        is_in_first_pid_namespace(setup->root))
        return;
    pmu_set(&setup->pmu, el1, 0, &setup->attr);
    pmu_set(&setup->pmu, el2, 0, &setup->attr);
    warnings_add(setup->warnings, "inside a PID namespace the kernel traces no context IDs");
}

static bool configure_units(struct trace_setup *setup, enum feature feature, struct error *error)
{
    const char *term = term_of(setup, feature);
    VEC_EACH (unit, &setup->units) {
        struct etm_config *config = &unit->config;
        if (!unit_has(config, feature) && feature == RETURN_STACK)
            warnings_add(setup->warnings, "CPU %d has no return stack, and is traced without", unit->cpu);
        else if (!unit_has(config, feature))
            return FAIL(error, "the trace unit of CPU %d does not support %s; leave the term out", unit->cpu,
                        term);
        else if (etm_is_v4_or_later(config))
            config->registers[TRCCONFIGR] |= features[feature].trcconfigr;
        else
            config->registers[ETMCR] |= features[feature].etmcr;
    }
    if ((feature == BROADCAST || feature == CONTEXT_EL1) &&
        !etm_is_v4_or_later(&setup->units.items[0].config))
        warnings_add(setup->warnings, "mainline Linux traces nothing on ETMv3 and PTM if %s is on", term);
    return true;
}

static bool check_etm_terms(const struct trace_setup *setup, struct error *error)
{
    const struct pmu *pmu = &setup->pmu;
    if (trace_setup_term(setup, "contextid2") && pmu_mask(pmu, "contextid") != pmu_mask(pmu, "contextid2"))
        return FAIL(error, "contextid2 needs a kernel that runs at EL2; use contextid");
    return !trace_setup_term(setup, "cc_threshold") || trace_setup_term(setup, "cycacc") ||
           FAIL(error, "cc_threshold needs the term cycacc too");
}

/* If no sink is named, the kernel prefers a TRBE. Only that sink raises an interrupt when it fills, so all
 * others need flushing. */
static bool choose_sink(struct trace_setup *setup, struct error *error)
{
    AUTO(name_list_free) name_list sinks = {0};
    const char *name = setup->spec.sink;
    if (!system_list(setup->pmu.path, "sinks", &sinks, error))
        return false;
    if (!sinks.count)
        return FAIL(error, "CoreSight has no sink; load its driver, coresight-tmc or coresight-trbe");
    setup->needs_flushing = true;
    VEC_EACH (sink, &sinks)
        setup->needs_flushing &= !strstr(name ? name : *sink, "trbe");
    if (!name)
        return true;
    uint64_t id;
    if (!system_read_number(setup->pmu.path, text_printf("sinks/%s", name).text, 16, &id)) {
        AUTO(buffer_free) struct buffer known = {0};
        VEC_EACH (sink, &sinks)
            buffer_printf(&known, "%s%s", known.size ? ", " : "", *sink);
        return FAIL(error, "there is no sink %s; this machine has %s", name, buffer_text(&known));
    }
    pmu_set(&setup->pmu, "sinkid", id, &setup->attr);
    return true;
}

static bool setup_coresight(struct trace_setup *setup, struct error *error)
{
    if (setup->is_sampled)
        return FAIL(error, "only Intel PT can put its trace into samples; use --window or --trigger");
    if (!read_units(setup, error))
        return false;
    set_etm_defaults(setup);
    if (!apply_terms(setup, error) || !check_etm_terms(setup, error) || !choose_sink(setup, error))
        return false;
    VEC_EACH (term, &setup->spec.terms)
        if (strcmp(term->name, "timestamp") == 0 && !term->value)
            pmu_set(&setup->pmu, term->name, usual_timestamp(&setup->pmu), &setup->attr);
    drop_hidden_contexts(setup);
    for (enum feature feature = 0; feature < FEATURES; feature++)
        if (trace_setup_term(setup, term_of(setup, feature)) && !configure_units(setup, feature, error))
            return false;
    setup->attr.fields.exclude_guest = 1; /* nothing would describe a guest's code */
    setup->wants_switches = true;
    return true;
}

bool trace_setup_make(struct trace_setup *setup, struct error *error)
{
    struct event_spec *spec = &setup->spec;
    const char *name = trace_pmu_find(setup->root, error);
    if (!name || !event_spec_parse(spec, setup->event ? setup->event : name, error))
        return false;
    if (strcmp(spec->pmu, name) != 0)
        return FAIL(error, "this machine traces with %s, not %s", name, spec->pmu);
    if (!pmu_open(&setup->pmu, setup->root, name, error))
        return false;
    spec->modes = setup->event ? spec->modes : MODE_USER;
    setup->kind = name == pmu_of_kind[TRACE_PT] ? TRACE_PT : TRACE_CORESIGHT;
    setup->attr = event_attr_of(setup->pmu.type, 0);
    if (spec->modes)
        event_attr_set_modes(&setup->attr, spec->modes);
    system_read_number(setup->pmu.path, "nr_addr_filters", 10, &setup->max_filters);
    return setup->kind == TRACE_PT ? setup_pt(setup, error) : setup_coresight(setup, error);
}

void trace_setup_free(struct trace_setup *setup)
{
    pmu_close(&setup->pmu);
    event_spec_free(&setup->spec);
    VEC_FREE(&setup->cpus);
    VEC_FREE(&setup->units);
}

/* Reads the conversion from the hardware's clock to perf's. The kernel updates it under a sequence lock. */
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
    /* CoreSight's version 2 differs only in that an older perf refuses it, rather than assume the wrong trace
     * IDs. Nothing in sysfs says whether IDs are dynamic, but every driver that has cc_threshold has dynamic
     * IDs. */
    unsigned etm_version = pmu_format(&setup->pmu, "cc_threshold") ? 2 : 1;
    if (setup->kind == TRACE_PT)
        describe_pt(setup, facts, &time, writer);
    else
        perf_record_etm_info(writer, etm_version, setup->pmu.type, facts->is_snapshot, setup->units.items,
                             setup->units.count);
}
