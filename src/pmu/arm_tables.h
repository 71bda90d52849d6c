/* The built-in tables of Arm cores and their events. A model has libpfm4's name and spells its events as
 * libpfm4 does; cores without a model of their own get the architecture's common events. */
#pragma once

#include "base/common.h"

/* V2 brought filters by privilege. V6 is ARM11's, whose codes have nothing in common with the others'. */
enum arm_pmu_version { ARM_PMU_V6, ARM_PMU_V1, ARM_PMU_V2, ARM_PMU_V3 };

struct arm_common_event {
    uint16_t code;
    const char *name, *description;
};

/* Lists hold hex codes parted by spaces: "08" and "08-0b" go by their usual names, "08=NAME" by that one. */
struct arm_model {
    const char *name, *title;
    enum arm_pmu_version version;
    const char *usual_names; /* a list of those that differ from Arm's, or NULL */
    const char *events;      /* a list, or NULL for all the common events */
};

/* An id is MIDR's implementer above its 12 bits of part number. */
struct arm_part {
    uint32_t first_id, last_id;
    const char *model;
    const char *title; /* NULL if it is the model's */
};

extern const struct arm_common_event arm_common_events[]; /* in order of code */
extern const struct arm_model arm_models[];
extern const struct arm_part arm_parts[];
extern const size_t arm_common_event_count, arm_model_count, arm_part_count;

static inline uint32_t arm_id_of_midr(uint64_t midr)
{
    return (uint32_t)(bit_field(midr, 31, 24) << 12 | bit_field(midr, 15, 4));
}
