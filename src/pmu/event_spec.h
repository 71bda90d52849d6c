/* An event as perf spells it: `pmu/term,term=value,@sink/modifiers`, or just `pmu`. What the terms mean is up
 * to the PMU. */
#pragma once

#include "base/error.h"
#include "base/vec.h"

struct event_term {
    const char *name;
    const char *value; /* NULL if none was given */
};

struct event_spec {
    const char *pmu;
    VEC(struct event_term) terms;
    const char *sink; /* or NULL */
    /* The modifiers u, k and h. With none of them, the caller chooses. */
    bool user, kernel, hypervisor;
    char *storage;
};

/* The spec must be freed even if this fails. */
bool event_spec_parse(struct event_spec *spec, const char *text, struct error *error);
void event_spec_free(struct event_spec *spec);

/* The length of the first event in a list that commas part. Those between slashes belong to the event. */
size_t event_spec_length(const char *list);

/* Puts a value into the bits `mask`, which need not be adjacent. */
uint64_t config_with(uint64_t config, uint64_t mask, uint64_t value);

/* The same with a term's number, 1 if it has none. */
bool event_term_apply(const struct event_term *term, uint64_t mask, uint64_t *config, struct error *error);
