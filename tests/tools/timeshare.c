#include "tools/timeshare.h"

#include "base/number.h"

#include <stdio.h>
#include <unistd.h>

enum { FIRST_TID = 1000, MAX_FLOWS = 64, SHIFT_UNIT = 0x11357000 };

static const char usage[] =
    "usage: timeshare -o FILE [-e EVENT] [-C CPU]... [-s SLICE] [-n PARTS] [-t] JOB...\n"
    "  JOB  CAPTURE[+CAPTURE...], a process that execs at each +; or %CAPTURE, one more thread of the last\n"
    "       process. Thread ids count from 1000\n"
    "  -s   the instructions between context switches; 50000 by default\n"
    "  -n   cuts each job into so many processes, each with its own addresses as under ASLR\n"
    "  -t   traces the tasks, as `perf record PROGRAM` does, and not the CPUs, as `perf record -a` does";

struct setup {
    struct plan plan;
    uint64_t parts;
    struct flow flows[MAX_FLOWS];
    size_t flow_count;
};

static const struct flow *flow_for(struct setup *setup, const char *path, struct error *error)
{
    for (size_t i = 0; i < setup->flow_count; i++)
        if (strcmp(setup->flows[i].capture->path, path) == 0)
            return &setup->flows[i];
    if (setup->flow_count == MAX_FLOWS) {
        error_set(error, "too many captures");
        return NULL;
    }
    struct flow *flow = &setup->flows[setup->flow_count++];
    return flow_load(flow, path, error) ? flow : NULL;
}

static bool add_thread(struct setup *setup, const char *job, uint64_t part, struct error *error)
{
    struct plan *plan = &setup->plan;
    int32_t tid = FIRST_TID + (int32_t)plan->threads.count;
    bool joins = job[0] == '%' && plan->threads.count;
    struct thread thread = {
        .pid = joins ? VEC_LAST(&plan->threads)->pid : tid, .tid = tid, .shift = part * SHIFT_UNIT};
    AUTO_FREE char *paths = strdup(job + joins);
    if (!paths || !VEC_PUSH(&plan->threads, thread))
        return FAIL_MEMORY(error);
    for (char *rest = paths, *path; (path = strsep(&rest, "+"));) {
        const struct flow *flow = flow_for(setup, path, error);
        if (!flow)
            return false;
        struct act act = {flow, scale(flow->order.count, part, setup->parts),
                          scale(flow->order.count, part + 1, setup->parts)};
        if (!VEC_PUSH(&VEC_LAST(&plan->threads)->acts, act))
            return FAIL_MEMORY(error);
    }
    return true;
}

static bool read_arguments(struct setup *setup, int count, char **words, struct error *error)
{
    struct plan *plan = &setup->plan;
    bool ok = true;
    uint64_t cpu;
    for (int option; ok && (option = getopt(count, words, "o:e:C:s:n:t")) != -1;) {
        switch (option) {
        case 'o': plan->output = optarg; break;
        case 'e': plan->event = optarg; break;
        case 'C': ok = parse_number(optarg, &cpu) && VEC_PUSH(&plan->cpus, (uint16_t)cpu); break;
        case 's': ok = parse_number(optarg, &plan->slice) && plan->slice; break;
        case 'n': ok = parse_number(optarg, &setup->parts) && setup->parts; break;
        case 't': plan->follows_tasks = true; break;
        default: ok = false;
        }
    }
    if (!ok || !plan->output || optind == count || (!plan->cpus.count && !VEC_PUSH(&plan->cpus, 0)))
        return FAIL(error, "%s", usage);
    for (int i = optind; i < count; i++)
        for (uint64_t part = 0; part < setup->parts; part++)
            if (!add_thread(setup, words[i], part, error))
                return false;
    return true;
}

int main(int count, char **words)
{
    struct setup setup = {.plan.slice = 50000, .parts = 1};
    struct error error;
    bool ok = read_arguments(&setup, count, words, &error) && machine_play(&setup.plan, &error);
    if (!ok)
        fprintf(stderr, "%s\n", error.message);
    VEC_EACH (thread, &setup.plan.threads) {
        VEC_FREE(&thread->acts);
        space_free(&thread->space);
    }
    VEC_FREE(&setup.plan.threads);
    VEC_FREE(&setup.plan.cpus);
    for (size_t i = 0; i < setup.flow_count; i++)
        flow_free(&setup.flows[i]);
    return !ok;
}
