/* A kind of core with the events that it can count and, if this machine has it, its cluster of CPUs. */
#pragma once

#include "pmu/arm_tables.h"
#include "pmu/sysfs.h"

struct core_event {
    char *name;
    const char *alias; /* Arm's name, where that differs; else NULL */
    char *description; /* or NULL */
    uint32_t code;
    bool is_advertised; /* sysfs lists it */
};

struct core {
    char name[48], title[48];
    uint32_t id;                   /* see arm_part; 0 if unknown */
    const struct arm_model *model; /* NULL for a cluster of a hybrid CPU that is not Arm's */
    VEC(struct core_event) events; /* in order of code, once sorted */

    cpu_list cpus;  /* empty if this machine lacks it */
    struct pmu pmu; /* has no name if the kernel drives none for it */
    bool advertises_events;
};

/* The name of each built-in core, and then NULL. */
const char *core_known_name(size_t index);

/* These fill a zeroed core with what is built in. An unknown id is taken for PMUv3. */
bool core_init_by_id(struct core *core, uint32_t id, struct error *error);

/* Takes a model's name, a title ("Cortex-A72") or its last word, an id ("0x41d08") or a whole MIDR. */
bool core_init_by_name(struct core *core, const char *name, struct error *error);
void core_free(struct core *core);

/* By name or alias, in any letter case; NULL if there is none. */
struct core_event *core_find_event(const struct core *core, const char *name);
struct core_event *core_find_code(const struct core *core, uint64_t code);

/* Adds an event, or corrects the code and fills in the description of the one with that name. Without a name,
 * it is the one with that code, or is called rCODE. NULL if memory ran out. */
struct core_event *core_add_event(struct core *core, const char *name, uint32_t code,
                                  const char *description);
void core_sort_events(struct core *core);

/* Whether the core could say that it has an event, and does not. It will then probably count 0. */
bool core_disowns(const struct core *core, uint64_t code);

static inline bool core_has_modifiers(const struct core *core)
{
    return core->model->version >= ARM_PMU_V2;
}

static inline uint32_t core_largest_code(const struct core *core)
{
    return core->model->version == ARM_PMU_V3 ? UINT16_MAX : UINT8_MAX;
}
