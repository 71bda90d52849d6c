#include "capture/thread_events.h"

#include "base/sort.h"

static int switches_by_time(const void *left, const void *right)
{
    const struct context_switch *a = left, *b = right;
    return a->time != b->time ? COMPARE(a->time, b->time)
           : a->cpu != b->cpu ? COMPARE(a->cpu, b->cpu)
                              : COMPARE(b->is_out, a->is_out);
}

bool thread_events_sort_switches(const struct thread_events *events, context_switches *sorted)
{
    VEC_EACH (each, &events->switches)
        if (!VEC_PUSH(sorted, *each))
            return false;
    sort_by_leading_key(sorted->items, sorted->count, sizeof *sorted->items, switches_by_time);
    return true;
}

static bool add_pause(struct thread_events *events, int32_t tid, uint64_t time)
{
    return VEC_PUSH(&events->pauses, (struct trace_pause){(uint64_t)MAX(tid, -1) + 1, time});
}

/* The last action on each CPU is kept both for the thread that caused it, and for ANY_THREAD. */
enum { ANY_THREAD = -1 };

static bool note_action(struct map *last_actions, const struct event_sample *sample, int32_t tid)
{
    uint64_t *action = map_at_key(last_actions, KEY_OF(NULL, (uint32_t)sample->cpu, (uint32_t)tid));
    if (action)
        *action = sample->action;
    return action;
}

static bool is_paused(const struct map *last_actions, int32_t cpu, int32_t tid, bool starts_paused)
{
    uint64_t action = map_get_key(last_actions, KEY_OF(NULL, (uint32_t)cpu, (uint32_t)tid));
    return action ? action == SAMPLE_PAUSES : starts_paused;
}

/* At a switch between two threads that inherited their events, the kernel may hand those over as they are. So
 * the state of the CPU counts even where each thread has its own. */
static bool pause_arrivals_on_paused_cpus(struct thread_events *events, enum pause_scope scope,
                                          bool starts_paused)
{
    AUTO_FREE context_switches switches = {0};
    AUTO(map_free) struct map last_actions = {0};
    size_t passed = 0;
    if (!thread_events_sort_switches(events, &switches))
        return false;
    VEC_SORT(&events->samples, by_two_leading_keys);
    VEC_EACH (each, &switches) {
        for (; passed < events->samples.count && events->samples.items[passed].time < each->time; passed++) {
            const struct event_sample *sample = &events->samples.items[passed];
            if (sample->action && !(note_action(&last_actions, sample, ANY_THREAD) &&
                                    note_action(&last_actions, sample, sample->tid)))
                return false;
        }
        bool is_missed =
            is_paused(&last_actions, each->cpu, ANY_THREAD, starts_paused) ||
            (scope == PAUSES_THREAD_ON_CPU && is_paused(&last_actions, each->cpu, each->tid, starts_paused));
        if (!each->is_out && is_missed && !add_pause(events, each->tid, each->time))
            return false;
    }
    return true;
}

bool thread_events_finish(struct thread_events *events, enum pause_scope scope, bool starts_paused)
{
    bool has_pauses = starts_paused;
    VEC_EACH (sample, &events->samples) {
        has_pauses |= sample->action == SAMPLE_PAUSES;
        if (sample->action == SAMPLE_PAUSES && !add_pause(events, sample->tid, sample->time))
            return false;
    }
    if (scope != PAUSES_THREAD && has_pauses && !pause_arrivals_on_paused_cpus(events, scope, starts_paused))
        return false;
    VEC_SORT(&events->pauses, by_two_leading_keys);
    return true;
}

void thread_events_free(struct thread_events *events)
{
    VEC_FREE(&events->switches);
    VEC_FREE(&events->samples);
    VEC_FREE(&events->event_names);
    VEC_FREE(&events->pauses);
}

/* `owner` is as in a struct trace_pause. */
static uint64_t count_pauses_before(const struct thread_events *events, uint64_t owner, uint64_t time,
                                    struct running_thread *thread)
{
    size_t first = owner ? VEC_COUNT_UP_TO(&events->pauses, thread, owner - 1) : 0;
    size_t count = VEC_COUNT_UP_TO(&events->pauses, thread, owner) - first;
    const struct trace_pause *own = events->pauses.items + first;
    size_t passed =
        time ? vec_count_up_to(own, count, sizeof *own, offsetof(struct trace_pause, time), time - 1) : 0;
    if (passed)
        thread->from = MAX(thread->from, own[passed - 1].time + 1);
    if (passed < count && own[passed].time < thread->until)
        thread->until = own[passed].time + 1;
    return passed;
}

uint64_t thread_events_window(const struct thread_events *events, struct running_thread *thread,
                              uint64_t time)
{
    if (!events->pauses.count)
        return 1;
    uint64_t own = thread->tid < 0 ? 0 : count_pauses_before(events, (uint64_t)thread->tid + 1, time, thread);
    return (count_pauses_before(events, 0, time, thread) << 32) + own + 1;
}
