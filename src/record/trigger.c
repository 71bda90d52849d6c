#include "record/trigger.h"

#include "base/file.h"
#include "base/number.h"
#include "record/lookup.h"

#include <errno.h>
#include <linux/hw_breakpoint.h>

#if defined(__x86_64__) || defined(__i386__)
enum { BREAKPOINT_LENGTH = sizeof(long) };
#elif defined(__arm__)
enum { BREAKPOINT_LENGTH = HW_BREAKPOINT_LEN_2 };
#else
enum { BREAKPOINT_LENGTH = HW_BREAKPOINT_LEN_4 };
#endif

static bool set_breakpoints(struct trigger *trigger, const struct taps *taps, const pid_list *threads,
                            uint64_t address, bool in_kernel, struct error *error)
{
    trigger->event.attr = taps_attr_beside(taps, PERF_TYPE_BREAKPOINT, 0);
    struct perf_event_attr *attr = &trigger->event.attr.fields;
    attr->bp_type = HW_BREAKPOINT_X;
    attr->bp_addr = address;
    attr->bp_len = BREAKPOINT_LENGTH;
    attr->wakeup_events = 1;
    attr->exclude_kernel = !in_kernel;
    attr->remove_on_exec = !in_kernel; /* another program has something else there */
    VEC_EACH (tid, threads) {
        bool is_set = taps_join(taps, &trigger->event, *tid);
        if (!is_set && errno == EINVAL && attr->remove_on_exec) {
            attr->remove_on_exec = 0;
            is_set = taps_join(taps, &trigger->event, *tid);
        }
        if (is_set)
            continue;
        if (errno == ENOSPC)
            error_set(error, "all hardware breakpoints are in use");
        else
            event_explain_refusal("", &trigger->event.attr, *tid, errno, error);
        return FAIL_WITHIN(error, "cannot set a breakpoint on %s", trigger->function);
    }
    return true;
}

static bool names_file(const struct trigger *trigger, const char *path)
{
    if (!trigger->file)
        return true;
    if (!strchr(trigger->file, '/'))
        return strncmp(path_file_name(path), trigger->file, strlen(trigger->file)) == 0;
    AUTO_FREE char *real = realpath(trigger->file, NULL);
    return real && strcmp(real, path) == 0;
}

/* `address` is left alone if the function is not in the mapping. */
static bool search_mapping(const struct trigger *trigger, const struct process_mapping *mapping,
                           uint64_t *address, struct error *error)
{
    AUTO(lookup_close) struct lookup lookup = {0};
    struct code_extent function;
    struct error unreadable;
    if (!names_file(trigger, mapping->path) || !lookup_open_file(&lookup, mapping->path, &unreadable) ||
        !lookup_count(&lookup, trigger->function, 1, &function))
        return true;
    if (!lookup_find(&lookup, trigger->function, trigger->place, &function, error))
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
        uint64_t key = map_key_of_string(mapping->path) ^
                       hash_mix(hash_mix(mapping->start + (uint64_t)pid) + mapping->end);
        if (*address || map_get(&trigger->searched, key >> 1))
            continue;
        if (!map_add(&trigger->searched, key >> 1, 1))
            return FAIL_MEMORY(error);
        if (!search_mapping(trigger, mapping, address, error))
            return false;
    }
    return true;
}

bool trigger_arm(struct trigger *trigger, const struct taps *taps, struct error *error)
{
    for (size_t i = trigger->waiting.count; i--;) {
        AUTO(pid_list_free) pid_list threads = {0};
        pid_t pid = trigger->waiting.items[i];
        uint64_t address = 0;
        if (!search_process(trigger, pid, &address, error))
            return false;
        if (!address)
            continue;
        trigger->waiting.items[i] = trigger->waiting.items[--trigger->waiting.count];
        if (!process_list_threads(pid, &threads, error) ||
            !set_breakpoints(trigger, taps, &threads, address, false, error))
            return false;
    }
    return true;
}

static bool arm_in_kernel(struct trigger *trigger, const struct scope *scope, const struct taps *taps,
                          const char *root, struct error *error)
{
    AUTO(lookup_close) struct lookup lookup = {0};
    struct code_extent function;
    if (trigger->file)
        return FAIL(error, "a trigger in a file needs a program, -p or -t, and user mode to be traced");
    return lookup_open_kernel(&lookup, root, error) &&
           lookup_find(&lookup, trigger->function, trigger->place, &function, error) &&
           set_breakpoints(trigger, taps, &scope->threads, function.start, true, error);
}

bool trigger_open(struct trigger *trigger, const char *text, const struct scope *scope,
                  const struct taps *taps, const char *root, struct error *error)
{
    *trigger = (struct trigger){.function = strdup(text)};
    char *file = trigger->function, *place = strsep(&file, "@");
    if (!trigger->function)
        return FAIL_MEMORY(error);
    trigger->file = file;
    if (!*strsep(&place, "#") || (place && !parse_number(place, &trigger->place)))
        return FAIL(error, "a trigger is FUNCTION, with #N and @FILE after it if need be, not '%s'", text);
    if (!scope->processes.count || taps->trace.attr.fields.exclude_user)
        return arm_in_kernel(trigger, scope, taps, root, error);
    VEC_EACH (pid, &scope->processes)
        if (!VEC_PUSH(&trigger->waiting, *pid))
            return FAIL_MEMORY(error);
    return true;
}

void trigger_close(struct trigger *trigger)
{
    free(trigger->function);
    pid_list_free(&trigger->waiting);
    map_free(&trigger->searched);
    tap_event_close(&trigger->event);
}

bool trigger_owns(const struct trigger *trigger, uint64_t event_id)
{
    VEC_EACH (id, &trigger->event.ids)
        if (*id == event_id)
            return true;
    return false;
}
