#include "record/trigger/trigger.h"

#include "record/functions.h"

#include <errno.h>
#include <linux/hw_breakpoint.h>

/* Returns false with errno set. */
static bool open_breakpoints(const struct trigger *trigger, struct evsel *evsel, const struct evlist *evlist,
                             const pid_list *threads, uint64_t address, bool in_kernel)
{
    evsel->attr = evlist_attr_for(evlist, PERF_TYPE_BREAKPOINT, 0);
    struct perf_event_attr *attr = &evsel->attr.fields;
    attr->bp_type = HW_BREAKPOINT_X;
    attr->bp_addr = address;
    attr->bp_len = CODE_BREAKPOINT_LENGTH;
    attr->wakeup_events = 1;
    attr->exclude_kernel = !in_kernel;
    attr->remove_on_exec = !in_kernel; /* after an exec, the address means something else */
    /* Each process gets its own breakpoints for returns, and inherited ones would use up the few there are.
     */
    attr->inherit_thread = attr->inherit && evsel == &trigger->returns;
    if (trigger->spec.threshold)
        timed_calls_configure(attr);
    VEC_EACH (tid, threads) {
        bool is_set = evsel_open(evsel, evlist, *tid);
        /* Kernels before 5.13 know neither of those two flags. */
        if (!is_set && errno == EINVAL && attr->remove_on_exec) {
            attr->remove_on_exec = attr->inherit_thread = 0;
            is_set = evsel_open(evsel, evlist, *tid);
        }
        if (!is_set)
            return false;
    }
    return true;
}

static bool set_breakpoints(struct trigger *trigger, const struct evlist *evlist, const pid_list *threads,
                            uint64_t address, bool in_kernel, struct error *error)
{
    if (open_breakpoints(trigger, &trigger->evsel, evlist, threads, address, in_kernel))
        return true;
    if (errno == ENOSPC)
        error_set(error, "all hardware breakpoints are in use");
    else
        event_explain_refusal("", &trigger->evsel.attr, threads->items[0], error);
    return FAIL_WITHIN(error, "cannot set a breakpoint on %s", trigger->spec.function);
}

/* Sets `address` if the function is in this mapping, and otherwise leaves it alone. */
static bool search_mapping(const struct trigger *trigger, const struct process_mapping *mapping,
                           uint64_t *address, struct error *error)
{
    AUTO(function_table_close) struct function_table table = {0};
    struct code_extent function;
    struct error unreadable;
    if (!trigger_spec_names_file(&trigger->spec, mapping->path) ||
        !function_table_open_file(&table, mapping->path, &unreadable) ||
        !function_table_count(&table, trigger->spec.function, 1, &function))
        return true;
    if (!function_table_find(&table, trigger->spec.function, trigger->spec.ordinal, &function, error))
        return false;
    if (function.start - mapping->offset < mapping->end - mapping->start)
        *address = mapping->start + (function.start - mapping->offset);
    return true;
}

static bool search_process(struct trigger *trigger, pid_t pid, uint64_t *address, struct error *error)
{
    AUTO(process_maps_free) struct process_maps maps;
    if (!process_read_maps(pid, &maps, error))
        return false;
    VEC_EACH (mapping, &maps.code) {
        struct map_key key = KEY_OF(mapping->path, (uint64_t)pid, mapping->start, mapping->end);
        if (*address || map_get_key(&trigger->searched, key))
            continue;
        if (!map_add_key(&trigger->searched, key, 1))
            return FAIL_MEMORY(error);
        if (!search_mapping(trigger, mapping, address, error))
            return false;
    }
    return true;
}

bool trigger_arm(struct trigger *trigger, const struct evlist *evlist, struct error *error)
{
    for (size_t i = trigger->waiting.count; i--;) {
        AUTO_FREE pid_list threads = {0};
        pid_t pid = trigger->waiting.items[i];
        uint64_t address = 0;
        if (!search_process(trigger, pid, &address, error))
            return false;
        if (!address)
            continue;
        trigger->waiting.items[i] = trigger->waiting.items[--trigger->waiting.count];
        if (!process_list_tasks(pid, &threads, error) ||
            !set_breakpoints(trigger, evlist, &threads, address, false, error))
            return false;
    }
    return true;
}

static bool arm_in_kernel(struct trigger *trigger, const struct evlist *evlist, struct error *error)
{
    AUTO(function_table_close) struct function_table table = {0};
    struct code_extent function;
    if (trigger->spec.file)
        return FAIL(error, "a trigger in a file needs a program, -p or -t, and user mode to be traced");
    if (trigger->spec.threshold)
        return FAIL(error,
                    "a trigger with a threshold needs a program, -p or -t, and user mode to be traced");
    return function_table_open_kernel(&table, "", error) &&
           function_table_find(&table, trigger->spec.function, trigger->spec.ordinal, &function, error) &&
           set_breakpoints(trigger, evlist, &evlist->target.threads, function.start, true, error);
}

bool trigger_open(struct trigger *trigger, const char *text, const struct evlist *evlist, struct error *error)
{
    *trigger = (struct trigger){0};
    if (!trigger_spec_parse(&trigger->spec, text, error))
        return false;
    if (!evlist->target.processes.count || evlist->trace.attr.fields.exclude_user)
        return arm_in_kernel(trigger, evlist, error);
    VEC_EACH (pid, &evlist->target.processes)
        if (!VEC_PUSH(&trigger->waiting, *pid))
            return FAIL_MEMORY(error);
    return true;
}

void trigger_close(struct trigger *trigger)
{
    trigger_spec_free(&trigger->spec);
    VEC_FREE(&trigger->waiting);
    map_free(&trigger->searched);
    evsel_close(&trigger->evsel);
    evsel_close(&trigger->returns);
    map_free(&trigger->return_sites);
    timed_calls_free(&trigger->calls);
}

bool trigger_owns(const struct trigger *trigger, uint64_t event_id)
{
    return evsel_has_id(&trigger->evsel, event_id) || evsel_has_id(&trigger->returns, event_id);
}

void trigger_take_sample(struct trigger *trigger, struct cursor sample)
{
    struct cursor start = sample;
    if (trigger->spec.threshold)
        timed_calls_add_sample(&trigger->calls, sample, evsel_has_id(&trigger->evsel, cursor_u64(&start)));
    else
        trigger->hits++;
}

static bool watch_return(struct trigger *trigger, const struct evlist *evlist,
                         const struct call_sample *entry, struct error *error)
{
    AUTO_FREE pid_list threads = {0};
    uint64_t *is_known =
        map_at_key(&trigger->return_sites, KEY_OF(NULL, (uint64_t)entry->pid, entry->return_address));
    if (!is_known || *is_known)
        return is_known || FAIL_MEMORY(error);
    *is_known = true;
    if (!process_list_tasks(entry->pid, &threads, error))
        return false;
    trigger->unwatched_sites +=
        !open_breakpoints(trigger, &trigger->returns, evlist, &threads, entry->return_address, false);
    return true;
}

bool trigger_finish_round(struct trigger *trigger, const struct evlist *evlist, struct error *error)
{
    trigger->hits += timed_calls_count_slow(&trigger->calls, trigger->spec.threshold);
    VEC_EACH (sample, &trigger->calls.samples)
        if (sample->is_entry && !watch_return(trigger, evlist, sample, error))
            return false;
    trigger->calls.samples.count = 0;
    return !trigger->calls.failed || FAIL_MEMORY(error);
}
