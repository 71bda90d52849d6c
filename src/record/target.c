#include "record/target.h"

#include <inttypes.h>
#include <sched.h>

bool process_list_tasks(pid_t pid, pid_list *ids, struct error *error)
{
    AUTO(name_list_free) name_list names = {0};
    if (!system_list("/proc", pid == ALL_PROCESSES ? "" : text_printf("%d/task", pid).text, &names, error))
        return false;
    VEC_EACH (entry, &names) {
        pid_t id = (pid_t)strtol(*entry, NULL, 10);
        if (id > 0 && !VEC_PUSH(ids, id))
            return FAIL_MEMORY(error);
    }
    return true;
}

char *process_read_file(pid_t pid, const char *file)
{
    return system_read("/proc", text_printf("%d/%s", pid, file).text);
}

pid_t process_status_number(pid_t tid, const char *label)
{
    AUTO_FREE char *text = process_read_file(tid, "status");
    const char *line = text ? strstr(text, label) : NULL;
    return line ? (pid_t)strtol(line + strlen(label), NULL, 10) : 0;
}

bool process_is_running(pid_t pid)
{
    AUTO_FREE char *text = process_read_file(pid, "status");
    return text && !strstr(text, "\nState:\tZ") && !strstr(text, "\nState:\tX");
}

bool thread_is_asleep(pid_t tid)
{
    AUTO_FREE char *text = process_read_file(tid, "status");
    return text && strstr(text, "\nState:\tS");
}

bool process_read_maps(pid_t pid, struct process_maps *maps, struct error *error)
{
    *maps = (struct process_maps){.text = process_read_file(pid, "maps")};
    for (char *rest = maps->text; rest;) {
        struct process_mapping mapping;
        if (proc_maps_parse(strsep(&rest, "\n"), &mapping) && mapping.is_executable &&
            !VEC_PUSH(&maps->code, mapping))
            return FAIL_MEMORY(error);
    }
    return true;
}

void process_maps_free(struct process_maps *maps)
{
    free(maps->text);
    VEC_FREE(&maps->code);
}

static int by_number(const void *left, const void *right)
{
    return COMPARE(*(const pid_t *)left, *(const pid_t *)right);
}

/* Sorts the ids, and drops `excluded` and any repeats. */
static void normalize(pid_list *pids, pid_t excluded)
{
    size_t kept = 0;
    VEC_SORT(pids, by_number);
    VEC_EACH (pid, pids)
        if (*pid != excluded && (!kept || pids->items[kept - 1] != *pid))
            pids->items[kept++] = *pid;
    pids->count = kept;
}

static bool choose_cpus(struct record_target *target, const char *wanted, struct error *error)
{
    AUTO_FREE cpu_list online = {0};
    if (!wanted)
        return system_online_cpus("", &target->cpus, error);
    if (!system_online_cpus("", &online, error) || !cpu_list_parse(wanted, &target->cpus, error))
        return false;
    VEC_EACH (cpu, &target->cpus)
        if (!cpu_list_has(&online, *cpu))
            return FAIL(error, "CPU %d is not online", *cpu);
    return target->cpus.count || FAIL(error, "the list of CPUs is empty");
}

static bool add_task(struct record_target *target, pid_t tid, bool is_whole_process, struct error *error)
{
    pid_t pid = process_status_number(tid, "\nTgid:");
    if (!pid)
        return FAIL(error, "there is no %s %d", is_whole_process ? "process" : "thread", tid);
    if (!VEC_PUSH(&target->processes, pid))
        return FAIL_MEMORY(error);
    if (target->is_cpu_wide)
        return true;
    return is_whole_process ? process_list_tasks(pid, &target->threads, error)
                            : VEC_PUSH(&target->threads, tid) || FAIL_MEMORY(error);
}

static bool add_tasks(struct record_target *target, const struct record_options *options, struct error *error)
{
    VEC_EACH (pid, &options->pids)
        if (!add_task(target, *pid, true, error))
            return false;
    VEC_EACH (tid, &options->tids)
        if (!add_task(target, *tid, false, error))
            return false;
    if (!target->processes.count && options->workload && !add_task(target, options->workload, false, error))
        return false;
    normalize(&target->processes, 0);
    normalize(&target->threads, options->excluded_thread);
    return !target->is_cpu_wide || VEC_PUSH(&target->threads, -1) || FAIL_MEMORY(error);
}

bool record_target_make(struct record_target *target, const struct record_options *options,
                        struct error *error)
{
    bool attaches = record_attaches(options);
    *target = (struct record_target){.is_cpu_wide = options->all_cpus || (options->cpus && !attaches),
                                     .per_thread = options->per_thread};
    target->starts_at_exec = !attaches && !target->is_cpu_wide;
    target->follows_children = !options->per_thread && (options->pids.count || !attaches);
    assert(options->workload || !target->starts_at_exec);
    if (options->all_cpus && attaches)
        return FAIL(error, "-a traces every process, so it does not go with -p or -t");
    if (options->per_thread && (options->all_cpus || options->cpus))
        return FAIL(error, "--per-thread follows threads to any CPU, so it does not go with -a or -C");
    return choose_cpus(target, options->cpus, error) && add_tasks(target, options, error) &&
           (target->threads.count || FAIL(error, "what was to be traced has ended"));
}

bool record_target_narrow_cpus(struct record_target *target)
{
    cpu_set_t allowed = {0}, of_thread;
    VEC_EACH (tid, &target->threads)
        if (*tid > 0 && sched_getaffinity(*tid, sizeof of_thread, &of_thread) == 0)
            CPU_OR(&allowed, &allowed, &of_thread);
    size_t kept = 0, before = target->cpus.count;
    VEC_EACH (cpu, &target->cpus)
        if (CPU_ISSET(*cpu, &allowed))
            target->cpus.items[kept++] = *cpu;
    target->cpus.count = kept ? kept : before;
    return target->cpus.count < before;
}

void record_target_free(struct record_target *target)
{
    VEC_FREE(&target->cpus);
    VEC_FREE(&target->threads);
    VEC_FREE(&target->processes);
}

bool pid_list_add(pid_list *ids, const uint64_t *numbers, size_t count, struct error *error)
{
    for (size_t i = 0; i < count; i++) {
        if (!numbers[i] || numbers[i] > INT32_MAX)
            return FAIL(error, "%" PRIu64 " is no process or thread id", numbers[i]);
        if (!VEC_PUSH(ids, (pid_t)numbers[i]))
            return FAIL_MEMORY(error);
    }
    return true;
}
