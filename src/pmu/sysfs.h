/* A PMU as /sys/bus/event_source/devices describes it. Its `format` folder says which bits of the attr each
 * term sets; they move between kernels, so none is assumed. Its other files, such as `caps/mtc`, are read
 * with system.h from `path`. */
#pragma once

#include "pmu/attr.h"
#include "pmu/event_spec.h"
#include "pmu/system.h"

struct pmu_format {
    char *name;
    enum attr_word word;
    uint64_t mask;
};

struct pmu {
    char *name, *path;
    uint32_t type;
    VEC(struct pmu_format) formats;
};

bool pmu_names(const char *root, name_list *names, struct error *error);
bool pmu_exists(const char *root, const char *name);

/* The PMU must be closed even if this fails. */
bool pmu_open(struct pmu *pmu, const char *root, const char *name, struct error *error);
void pmu_close(struct pmu *pmu);

/* NULL if the PMU has no such term. */
const struct pmu_format *pmu_format(const struct pmu *pmu, const char *term);

/* A term's bits in its word of the attr, and the value that an attr has there; 0 if there is no such term. */
uint64_t pmu_mask(const struct pmu *pmu, const char *term);
uint64_t pmu_get(const struct pmu *pmu, const char *term, const union event_attr *attr);

/* Sets a term if the PMU has it. */
void pmu_set(const struct pmu *pmu, const char *term, uint64_t value, union event_attr *attr);

/* Sets a term that a user wrote: one of `format`, or config to config3 for a whole word. */
bool pmu_apply(const struct pmu *pmu, const struct event_term *term, union event_attr *attr,
               struct error *error);

/* A file of `caps`, which are hex. */
uint64_t pmu_capability(const struct pmu *pmu, const char *name, uint64_t if_absent);

/* The names in `events`, without their .scale and .unit files, and what each stands for. */
bool pmu_event_names(const struct pmu *pmu, name_list *names, struct error *error);
bool pmu_apply_event(const struct pmu *pmu, const char *name, union event_attr *attr, struct error *error);

/* The CPUs in `cpus` or `cpumask`. The list is left empty for a PMU that names none, and so serves all. */
bool pmu_cpus(const struct pmu *pmu, cpu_list *cpus, struct error *error);
