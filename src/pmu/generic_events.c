#include "pmu/generic_events.h"

#include <linux/perf_event.h>

#define SOFTWARE(name) PERF_TYPE_SOFTWARE, PERF_COUNT_SW_##name
#define HARDWARE(name) PERF_TYPE_HARDWARE, PERF_COUNT_HW_##name
#define CACHE(cache, operation, result)                                                         \
    PERF_TYPE_HW_CACHE, PERF_COUNT_HW_CACHE_##cache | PERF_COUNT_HW_CACHE_OP_##operation << 8 | \
                            PERF_COUNT_HW_CACHE_RESULT_##result << 16

const struct generic_event generic_events[] = {
    {"cycles", "cpu-cycles", HARDWARE(CPU_CYCLES), "core clock cycles"},
    {"instructions", NULL, HARDWARE(INSTRUCTIONS), "instructions retired"},
    {"branches", "branch-instructions", HARDWARE(BRANCH_INSTRUCTIONS), "branches retired"},
    {"branch-misses", NULL, HARDWARE(BRANCH_MISSES), "branches mispredicted"},
    {"cache-references", NULL, HARDWARE(CACHE_REFERENCES), "look-ups in a cache of the kernel's choice"},
    {"cache-misses", NULL, HARDWARE(CACHE_MISSES), "misses in that cache"},
    {"bus-cycles", NULL, HARDWARE(BUS_CYCLES), "clock cycles of the core's bus"},
    {"ref-cycles", NULL, HARDWARE(REF_CPU_CYCLES), "cycles at the nominal frequency"},
    {"stalled-cycles-frontend", "idle-cycles-frontend", HARDWARE(STALLED_CYCLES_FRONTEND),
     "cycles that the front end stalled"},
    {"stalled-cycles-backend", "idle-cycles-backend", HARDWARE(STALLED_CYCLES_BACKEND),
     "cycles that the back end stalled"},
    {"L1-dcache-loads", NULL, CACHE(L1D, READ, ACCESS), "L1 data cache look-ups by reads"},
    {"L1-dcache-load-misses", NULL, CACHE(L1D, READ, MISS), "L1 data cache misses by reads"},
    {"L1-dcache-stores", NULL, CACHE(L1D, WRITE, ACCESS), "L1 data cache look-ups by writes"},
    {"L1-dcache-store-misses", NULL, CACHE(L1D, WRITE, MISS), "L1 data cache misses by writes"},
    {"L1-icache-loads", NULL, CACHE(L1I, READ, ACCESS), "L1 instruction cache look-ups"},
    {"L1-icache-load-misses", NULL, CACHE(L1I, READ, MISS), "L1 instruction cache misses"},
    {"LLC-loads", NULL, CACHE(LL, READ, ACCESS), "last-level cache look-ups by reads"},
    {"LLC-load-misses", NULL, CACHE(LL, READ, MISS), "last-level cache misses by reads"},
    {"LLC-stores", NULL, CACHE(LL, WRITE, ACCESS), "last-level cache look-ups by writes"},
    {"LLC-store-misses", NULL, CACHE(LL, WRITE, MISS), "last-level cache misses by writes"},
    {"dTLB-loads", NULL, CACHE(DTLB, READ, ACCESS), "data TLB look-ups by reads"},
    {"dTLB-load-misses", NULL, CACHE(DTLB, READ, MISS), "data TLB misses by reads"},
    {"dTLB-stores", NULL, CACHE(DTLB, WRITE, ACCESS), "data TLB look-ups by writes"},
    {"dTLB-store-misses", NULL, CACHE(DTLB, WRITE, MISS), "data TLB misses by writes"},
    {"iTLB-loads", NULL, CACHE(ITLB, READ, ACCESS), "instruction TLB look-ups"},
    {"iTLB-load-misses", NULL, CACHE(ITLB, READ, MISS), "instruction TLB misses"},
    {"branch-loads", NULL, CACHE(BPU, READ, ACCESS), "look-ups in the branch predictor"},
    {"branch-load-misses", NULL, CACHE(BPU, READ, MISS), "misses in the branch predictor"},
    {"task-clock", NULL, SOFTWARE(TASK_CLOCK), "nanoseconds that the program ran"},
    {"cpu-clock", NULL, SOFTWARE(CPU_CLOCK), "nanoseconds on each CPU's own timer"},
    {"page-faults", "faults", SOFTWARE(PAGE_FAULTS), "page faults of any kind"},
    {"minor-faults", NULL, SOFTWARE(PAGE_FAULTS_MIN), "page faults served from memory"},
    {"major-faults", NULL, SOFTWARE(PAGE_FAULTS_MAJ), "page faults that waited for storage"},
    {"context-switches", "cs", SOFTWARE(CONTEXT_SWITCHES), "times that a thread left its CPU"},
    {"cpu-migrations", "migrations", SOFTWARE(CPU_MIGRATIONS), "moves to another CPU"},
    {"alignment-faults", NULL, SOFTWARE(ALIGNMENT_FAULTS), "unaligned accesses that the kernel fixed"},
    {"emulation-faults", NULL, SOFTWARE(EMULATION_FAULTS), "instructions that the kernel emulated"},
};

const size_t generic_event_count = COUNT_OF(generic_events);

const struct generic_event *generic_event_named(const char *name)
{
    for (const struct generic_event *event = generic_events; event < generic_events + generic_event_count;
         event++)
        if (strcasecmp(event->name, name) == 0 || (event->alias && strcasecmp(event->alias, name) == 0))
            return event;
    return NULL;
}
