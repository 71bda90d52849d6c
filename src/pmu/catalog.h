/* The cores whose events a name may stand for: each cluster of this machine, or the one that the user chose.
 */
#pragma once

#include "pmu/core.h"

/* Set the first three, which may be NULL, and zero the rest. */
struct event_catalog {
    const char *root;   /* see system.h */
    const char *tables; /* a folder of Arm's or Linux's JSON */
    const char *chosen; /* a core's name */

    VEC(struct core *) known; /* the machine's clusters in order of CPU, then those asked for */
    size_t cluster_count;
    VEC(struct core *) usual; /* the Arm cores that a name without CORE:: is looked up in */
};

/* It must be closed even if this fails. */
bool event_catalog_open(struct event_catalog *catalog, struct error *error);
void event_catalog_close(struct event_catalog *catalog);

/* Whether a core is one of those that a name stands for, which a PMU's name in sysfs does too. A machine can
 * have several clusters of one kind. */
bool core_answers_to(const struct core *core, const struct core *named, const char *name);

/* The first core with that name, added if the machine lacks it. */
const struct core *event_catalog_core(struct event_catalog *catalog, const char *name, struct error *error);

/* Its parts. The first adds the clusters to `known`. */
bool catalog_find_clusters(struct event_catalog *catalog, struct error *error);
bool core_load_tables(struct core *core, const char *folder, bool *has_table, struct error *error);
