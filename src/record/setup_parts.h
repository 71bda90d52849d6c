/* What setup.c shares with the file of each kind of trace. */
#pragma once

#include "capture/time.h"
#include "record/setup.h"

/* Sets the user's terms, over the defaults. */
bool setup_apply_terms(struct trace_setup *setup, struct error *error);
bool setup_names_term(const struct trace_setup *setup, const char *term);

static inline uint64_t setup_term(const struct trace_setup *setup, const char *term)
{
    return pmu_get(&setup->pmu, term, &setup->attr);
}

bool setup_pt(struct trace_setup *setup, const struct setup_request *request, struct error *error);
void describe_pt(const struct trace_setup *setup, const struct trace_facts *facts,
                 const struct time_conversion *time, struct perf_writer *writer);

bool setup_coresight(struct trace_setup *setup, const struct setup_request *request, struct error *error);
void describe_coresight(const struct trace_setup *setup, const struct trace_facts *facts,
                        struct perf_writer *writer);
