/* Sorts the machine's CPUs into clusters: those with the same kind of core and the same PMU. */
#include "base/file.h"
#include "base/number.h"
#include "pmu/catalog.h"

#include <stdio.h>

struct cpu {
    uint32_t id;     /* 0 if unknown */
    const char *pmu; /* or NULL */
};

struct survey {
    const char *root;
    cpu_list online;
    name_list pmus;
    VEC(struct cpu) cpus; /* by number */
};

static void survey_free(struct survey *survey)
{
    cpu_list_free(&survey->online);
    name_list_free(&survey->pmus);
    VEC_FREE(&survey->cpus);
}

static bool read_field(const char *line, const char *name, uint64_t *value)
{
    if (strncmp(line, name, strlen(name)) != 0)
        return false;
    line += strlen(name);
    return parse_number(line + strspn(line, " \t:"), value);
}

/* Old kernels list the processors first, and describe them once, together. */
static void read_cpuinfo(struct survey *survey)
{
    AUTO_FREE char *text = system_read(survey->root, "proc/cpuinfo");
    uint64_t first = 0, last = 0, implementer = 0, part;
    for (char *rest = text, *line; (line = strsep(&rest, "\r\n"));) {
        if (read_field(line, "processor", &last) || read_field(line, "CPU implementer", &implementer) ||
            !read_field(line, "CPU part", &part))
            continue;
        for (; first <= last && first < survey->cpus.count; first++)
            survey->cpus.items[first].id = (uint32_t)((implementer & 0xff) << 12 | (part & 0xfff));
    }
}

static void read_midr(struct survey *survey, int cpu)
{
    char name[96];
    uint64_t midr;
    snprintf(name, sizeof name, "sys/devices/system/cpu/cpu%d/regs/identification/midr_el1", cpu);
    if (system_read_number(survey->root, name, 16, &midr))
        survey->cpus.items[cpu].id = arm_id_of_midr(midr);
}

/* Only the PMU of a core has a file called `cpus`; the others have `cpumask` or none. */
static void read_pmu(struct survey *survey, const char *name)
{
    AUTO(pmu_close) struct pmu pmu = {0};
    AUTO(cpu_list_free) cpu_list cpus = {0};
    struct error ignored;
    AUTO_FREE char *text =
        pmu_open(&pmu, survey->root, name, &ignored) ? system_read(pmu.path, "cpus") : NULL;
    if (!text || !cpu_list_parse(text, &cpus, &ignored))
        return;
    VEC_EACH (cpu, &cpus)
        if ((size_t)*cpu < survey->cpus.count && !survey->cpus.items[*cpu].pmu)
            survey->cpus.items[*cpu].pmu = name;
}

static bool is_cluster_of(const struct core *core, const struct cpu *cpu)
{
    return core->id == cpu->id && strcmp(core->pmu.name ? core->pmu.name : "", cpu->pmu ? cpu->pmu : "") == 0;
}

static bool add_cpu(struct event_catalog *catalog, int number, const struct cpu *cpu, struct error *error)
{
    VEC_EACH (core, &catalog->known)
        if (is_cluster_of(*core, cpu))
            return VEC_PUSH(&(*core)->cpus, number) || FAIL_MEMORY(error);
    struct core *core = VEC_RESERVE(&catalog->known, 1) ? calloc(1, sizeof *core) : NULL;
    if (!core || !VEC_PUSH(&catalog->known, core) || !VEC_PUSH(&core->cpus, number))
        return FAIL_MEMORY(error);
    if (!cpu->id) {
        snprintf(core->name, sizeof core->name, "%s", cpu->pmu);
        snprintf(core->title, sizeof core->title, "%s", cpu->pmu);
    }
    return (!cpu->id || core_init_by_id(core, cpu->id, error)) &&
           (!cpu->pmu || pmu_open(&core->pmu, catalog->root, cpu->pmu, error));
}

bool catalog_find_clusters(struct event_catalog *catalog, struct error *error)
{
    AUTO(survey_free) struct survey survey = {.root = catalog->root};
    if (!system_online_cpus(survey.root, &survey.online, error) ||
        !pmu_names(survey.root, &survey.pmus, error))
        return false;
    if (survey.online.count && !VEC_EXTEND_TO(&survey.cpus, (size_t)*VEC_LAST(&survey.online) + 1))
        return FAIL_MEMORY(error);
    read_cpuinfo(&survey);
    VEC_EACH (name, &survey.pmus)
        read_pmu(&survey, *name);
    VEC_EACH (number, &survey.online) {
        const struct cpu *cpu = &survey.cpus.items[*number];
        read_midr(&survey, *number);
        if ((cpu->id || cpu->pmu) && !add_cpu(catalog, *number, cpu, error))
            return false;
    }
    return true;
}
