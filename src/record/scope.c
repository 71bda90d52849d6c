#include "record/scope.h"

static bool choose_cpus(struct scope *scope, const char *wanted, const char *root, struct error *error)
{
    if (!wanted)
        return system_online_cpus(root, &scope->cpus, error);
    AUTO(cpu_list_free) cpu_list online = {0};
    if (!system_online_cpus(root, &online, error) || !cpu_list_parse(wanted, &scope->cpus, error))
        return false;
    VEC_EACH (cpu, &scope->cpus)
        if (!cpu_list_has(&online, *cpu))
            return FAIL(error, "CPU %d is not online", *cpu);
    return scope->cpus.count || FAIL(error, "the list of CPUs is empty");
}

static bool add_task(struct scope *scope, pid_t tid, bool with_siblings, struct error *error)
{
    struct thread_status status;
    if (!thread_read_status(tid, &status))
        return FAIL(error, "there is no %s %d", with_siblings ? "process" : "thread", tid);
    if (!VEC_PUSH(&scope->processes, status.pid))
        return FAIL_MEMORY(error);
    if (scope->is_cpu_wide)
        return true;
    return with_siblings ? process_list_threads(status.pid, &scope->threads, error)
                         : VEC_PUSH(&scope->threads, tid) || FAIL_MEMORY(error);
}

static bool add_tasks(struct scope *scope, const struct scope_request *request, struct error *error)
{
    VEC_EACH (pid, &request->pids)
        if (!add_task(scope, *pid, true, error))
            return false;
    VEC_EACH (tid, &request->tids)
        if (!add_task(scope, *tid, false, error))
            return false;
    if (!scope->processes.count && request->held && !add_task(scope, request->held, false, error))
        return false;
    pid_list_sort(&scope->processes);
    pid_list_sort(&scope->threads);
    pid_list_remove(&scope->threads, request->left_out);
    return !scope->is_cpu_wide || VEC_PUSH(&scope->threads, -1) || FAIL_MEMORY(error);
}

bool scope_make(struct scope *scope, const struct scope_request *request, const char *root,
                struct error *error)
{
    bool attaches = request->pids.count || request->tids.count;
    *scope = (struct scope){.is_cpu_wide = request->all_cpus || (request->cpus && !attaches),
                            .per_thread = request->per_thread};
    scope->starts_at_exec = !attaches && !scope->is_cpu_wide;
    scope->follows_children = !request->per_thread && (request->pids.count || !attaches);
    if (request->all_cpus && attaches)
        return FAIL(error, "-a traces every process, so it does not go with -p or -t");
    if (request->per_thread && (request->all_cpus || request->cpus))
        return FAIL(error, "--per-thread follows threads to any CPU, so it does not go with -a or -C");
    if (scope->starts_at_exec && !request->held)
        return FAIL(error, "there is nothing to trace");
    return choose_cpus(scope, request->cpus, root, error) && add_tasks(scope, request, error) &&
           (scope->threads.count || FAIL(error, "what was to be traced has ended"));
}

void scope_free(struct scope *scope)
{
    cpu_list_free(&scope->cpus);
    pid_list_free(&scope->threads);
    pid_list_free(&scope->processes);
}
