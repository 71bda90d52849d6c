/* CoreSight's set-up. The kernel programs each CPU's trace unit from the attr, but does not say how, so the
 * same register is worked out here for the file. */
#include "base/file.h"
#include "record/setup_parts.h"

#include <stdio.h>
#include <unistd.h>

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

/* Kernels that know of no EL2 have only `contextid`. Later, that is another name for the right one. */
static const char *term_of(const struct trace_setup *setup, enum feature feature)
{
    bool is_old = feature == CONTEXT_EL1 && !pmu_format(&setup->pmu, features[feature].term);
    return is_old ? "contextid" : features[feature].term;
}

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
    char name[16];
    snprintf(name, sizeof name, "cpu%d", cpu);
    AUTO_FREE char *folder = path_join(pmu->path, name);
    uint32_t *registers = unit->config.registers;
    uint64_t value, found = 0, timestamp_source = (uint64_t)-1;
    for (size_t i = 0; folder && i < ETM_REGISTER_COUNT; i++) {
        if (register_files[i] && system_read_number(folder, register_files[i], 16, &value)) {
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
    /* The ID of old kernels. New ones announce their own in records, which take precedence. */
    registers[etm_is_v4_or_later(&unit->config) ? TRCTRACEIDR : ETMTRACEIDR] = 0x10 + 2 * (cpu % 48);
    system_read_number(folder, "ts_source", 10, &timestamp_source);
    unit->timestamp_source = (int)timestamp_source;
    unit->cpu = cpu;
    return true;
}

static bool read_units(struct trace_setup *setup, const struct setup_request *request, struct error *error)
{
    static const char *const protocols[] = {
        [ETM_V3] = "ETMv3", [ETM_PTM] = "PTM", [ETM_V4] = "ETMv4", [ETM_ETE] = "ETE"};
    VEC_EACH (cpu, request->cpus) {
        struct perf_etm_unit unit = {0};
        if (!read_unit(&setup->pmu, *cpu, &unit))
            warnings_add(request->warnings, "CPU %d has no trace unit, so what runs there is not traced",
                         *cpu);
        else if (!VEC_PUSH(&setup->units, unit) || !VEC_PUSH(&setup->cpus, *cpu))
            return FAIL_MEMORY(error);
        if (bit_field(unit.config.registers[TRCAUTHSTATUS], 3, 2) == 2)
            warnings_add(request->warnings, "the firmware forbids tracing on CPU %d (TRCAUTHSTATUS)", *cpu);
    }
    if (!setup->units.count)
        return FAIL(error, "none of those CPUs has a trace unit; load its driver, such as coresight-etm4x");
    setup->protocol = protocols[setup->units.items[0].config.family];
    return true;
}

/* Elsewhere the driver leaves context IDs off, as they would tell the host's thread ids. */
static bool is_in_first_pid_namespace(const char *root)
{
    char link[32] = "";
    AUTO_FREE char *path = path_join(root, "proc/self/ns/pid");
    return !path || readlink(path, link, sizeof link - 1) < 0 || strcmp(link, "pid:[4026531836]") == 0;
}

/* Threads share a CPU's trace, so it must say which one runs, and when. */
static void set_defaults(struct trace_setup *setup)
{
    const struct pmu *pmu = &setup->pmu;
    bool is_at_el2 = pmu_mask(pmu, "contextid") == pmu_mask(pmu, "contextid2");
    bool names_context = setup_names_term(setup, "contextid1") || setup_names_term(setup, "contextid2");
    if (all_units_have(setup, TIMESTAMPS))
        pmu_set(pmu, "timestamp", 1, &setup->attr);
    if (etm_is_v4_or_later(&setup->units.items[0].config) && !names_context &&
        all_units_have(setup, is_at_el2 ? CONTEXT_EL2 : CONTEXT_EL1))
        pmu_set(pmu, "contextid", 1, &setup->attr);
}

static void drop_hidden_contexts(struct trace_setup *setup, const struct setup_request *request)
{
    const char *el1 = term_of(setup, CONTEXT_EL1), *el2 = term_of(setup, CONTEXT_EL2);
    if ((!setup_term(setup, el1) && !setup_term(setup, el2)) || is_in_first_pid_namespace(request->root))
        return;
    pmu_set(&setup->pmu, el1, 0, &setup->attr);
    pmu_set(&setup->pmu, el2, 0, &setup->attr);
    warnings_add(request->warnings, "inside a PID namespace the kernel traces no context IDs");
}

static bool configure_units(struct trace_setup *setup, enum feature feature, struct buffer *warnings,
                            struct error *error)
{
    const char *term = term_of(setup, feature);
    VEC_EACH (unit, &setup->units) {
        struct etm_config *config = &unit->config;
        if (!unit_has(config, feature) && feature == RETURN_STACK)
            warnings_add(warnings, "CPU %d has no return stack, and is traced without", unit->cpu);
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
        warnings_add(warnings, "mainline Linux traces nothing on ETMv3 and PTM if %s is on", term);
    return true;
}

static bool check_terms(const struct trace_setup *setup, struct error *error)
{
    const struct pmu *pmu = &setup->pmu;
    if (setup_term(setup, "contextid2") && pmu_mask(pmu, "contextid") != pmu_mask(pmu, "contextid2"))
        return FAIL(error, "contextid2 needs a kernel that runs at EL2; use contextid");
    return !setup_term(setup, "cc_threshold") || setup_term(setup, "cycacc") ||
           FAIL(error, "cc_threshold needs the term cycacc too");
}

static bool refuse_sink(const char *name, const name_list *sinks, struct error *error)
{
    AUTO(buffer_free) struct buffer known = {0};
    VEC_EACH (sink, sinks)
        buffer_printf(&known, "%s%s", known.size ? ", " : "", *sink);
    return FAIL(error, "there is no sink %s; this machine has %s", name, buffer_text(&known));
}

/* Left alone, the kernel prefers a TRBE, the only sink that interrupts when it fills. */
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
    AUTO_FREE char *file = path_join("sinks", name);
    if (!file || !system_read_number(setup->pmu.path, file, 16, &id))
        return refuse_sink(name, &sinks, error);
    pmu_set(&setup->pmu, "sinkid", id, &setup->attr);
    return true;
}

bool setup_coresight(struct trace_setup *setup, const struct setup_request *request, struct error *error)
{
    if (!read_units(setup, request, error))
        return false;
    if (!request->per_thread)
        set_defaults(setup);
    if (!setup_apply_terms(setup, error) || !check_terms(setup, error) || !choose_sink(setup, error))
        return false;
    drop_hidden_contexts(setup, request);
    for (enum feature feature = 0; feature < FEATURES; feature++)
        if (setup_term(setup, term_of(setup, feature)) &&
            !configure_units(setup, feature, request->warnings, error))
            return false;
    setup->attr.fields.exclude_guest = 1; /* nothing would describe a guest's code */
    setup->wants_switches = true;
    return true;
}

void describe_coresight(const struct trace_setup *setup, const struct trace_facts *facts,
                        struct perf_writer *writer)
{
    /* Version 2 only keeps an old perf from reading a trace whose IDs it would get wrong. Nothing in sysfs
     * tells of dynamic IDs, but every driver with this term has them. */
    unsigned version = pmu_format(&setup->pmu, "cc_threshold") ? 2 : 1;
    perf_record_etm_info(writer, version, setup->pmu.type, facts->is_snapshot, setup->units.items,
                         setup->units.count);
}
