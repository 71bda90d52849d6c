#include "capture/sideband.h"

#include "base/sort.h"

/* A thread still runs in the kernel after its EXIT record, but not for this many nanoseconds. */
enum { LONGEST_DEATH = 1000000000 };

bool sideband_add(struct sideband *sideband, struct sideband_event event, struct error *error)
{
    event.order = sideband->events.count;
    sideband->has_switches |= event.kind == SIDEBAND_SWITCH;
    return VEC_PUSH(&sideband->events, event) || FAIL_MEMORY(error);
}

static struct task *latest_task(const struct sideband *sideband, int32_t tid)
{
    struct task_history *history = sideband_history_of(sideband, tid);
    return history && history->tasks.count ? VEC_LAST(&history->tasks) : NULL;
}

static struct task *add_task(struct sideband *sideband, struct task task)
{
    uint64_t *number = map_at(&sideband->tid_numbers, (uint32_t)task.tid);
    if (!number || (!*number && !VEC_PUSH(&sideband->tids, (struct task_history){0})))
        return NULL;
    *number = *number ? *number : sideband->tids.count;
    struct task_history *history = &sideband->tids.items[*number - 1];
    sideband->replaces_code |= history->tasks.count && VEC_LAST(&history->tasks)->process != task.process;
    history->exited_at = history->seen_after_exit = 0;
    return VEC_PUSH(&history->tasks, task) ? VEC_LAST(&history->tasks) : NULL;
}

static struct process *add_process(struct sideband *sideband, const struct space *origin)
{
    struct process *process = calloc(1, sizeof *process);
    if (!process || !VEC_PUSH(&sideband->processes, process)) {
        free(process);
        return NULL;
    }
    return process_add_epoch(process, 0, origin) ? process : NULL;
}

/* A thread that has no FORK record. If its id was in use before, it began when it was first seen. */
static struct task *make_up_task(struct sideband *sideband, int32_t pid, int32_t tid, uint64_t time,
                                 const struct task *leader)
{
    const struct task_history *history = sideband_history_of(sideband, tid);
    struct task task = {.from = !history                   ? 0
                                : history->seen_after_exit ? history->seen_after_exit
                                                           : time,
                        .pid = pid,
                        .tid = tid,
                        .thread = ++sideband->thread_count,
                        .name = leader ? leader->name : "",
                        .process = leader ? leader->process : add_process(sideband, NULL)};
    return task.process ? add_task(sideband, task) : NULL;
}

/* A leader that has exited may leave other threads running. */
static struct task *leader_of(struct sideband *sideband, int32_t pid, uint64_t time)
{
    struct task *leader = latest_task(sideband, pid);
    return leader && leader->pid == pid ? leader : make_up_task(sideband, pid, pid, time, NULL);
}

/* The thread that an event is about. */
static struct task *task_for(struct sideband *sideband, const struct sideband_event *event)
{
    struct task *task = latest_task(sideband, event->tid);
    if (task && task->pid == event->pid && !sideband_history_of(sideband, event->tid)->exited_at)
        return task;
    if (event->tid == event->pid)
        return make_up_task(sideband, event->pid, event->tid, event->time, NULL);
    const struct task *leader = leader_of(sideband, event->pid, event->time);
    return leader ? make_up_task(sideband, event->pid, event->tid, event->time, leader) : NULL;
}

static bool replay_fork(struct sideband *sideband, const struct sideband_event *event)
{
    const struct task *parent = latest_task(sideband, event->parent_tid);
    struct task task = {
        event->time, event->pid, event->tid, ++sideband->thread_count, parent ? parent->name : "", NULL};
    if (event->pid == event->tid) {
        task.process = add_process(sideband, parent ? process_latest_space(parent->process) : NULL);
    } else {
        const struct task *leader = leader_of(sideband, event->pid, event->time);
        task.process = leader ? leader->process : NULL;
    }
    return task.process && add_task(sideband, task);
}

static void note_replacement(struct sideband *sideband, const struct sideband_event *event,
                             const struct image *image)
{
    if (!sideband->replacement_count++)
        sideband->first_replacement = (struct replacement){event->pid, image};
}

/* What ran before it, if anything did, must not be taken for the new program. */
static bool replay_exec(struct sideband *sideband, const struct sideband_event *event,
                        const struct task *task)
{
    const struct space *space = process_latest_space(task->process);
    bool starts_tracing = sideband->starts_at_exec && !sideband->exec_count++;
    if (!space->mappings.count && !space->beneath &&
        (starts_tracing || !task->from || task->from == event->time))
        return true;
    if (!starts_tracing)
        note_replacement(sideband, event, NULL);
    return process_add_epoch(task->process, event->time, NULL);
}

static bool replay_name(struct sideband *sideband, const struct sideband_event *event)
{
    struct task *task = task_for(sideband, event);
    if (!task || (event->kind == SIDEBAND_EXEC && !replay_exec(sideband, event, task)))
        return false;
    if (!task->name[0] || task->from == event->time) {
        task->name = event->name;
        return true;
    }
    struct task renamed = *task;
    renamed.from = event->time;
    renamed.name = event->name;
    return add_task(sideband, renamed);
}

static struct process *owner_of_code(struct sideband *sideband, const struct sideband_event *event)
{
    if (event->kind == SIDEBAND_KERNEL_MAP)
        return &sideband->kernel;
    /* A jitdump's clock may be a little off, so its code makes up no new thread. */
    const struct task *task = event->kind == SIDEBAND_JIT_CODE ? leader_of(sideband, event->pid, event->time)
                                                               : task_for(sideband, event);
    return task ? task->process : NULL;
}

static bool replay_map(struct sideband *sideband, const struct sideband_event *event)
{
    struct process *process = owner_of_code(sideband, event);
    const struct image *replaced;
    if (!process || !process_map(process, event->time, event->mapping, &replaced))
        return false;
    if (replaced)
        note_replacement(sideband, event, replaced);
    return true;
}

static void replay_exit(struct sideband *sideband, const struct sideband_event *event)
{
    struct task_history *history = sideband_history_of(sideband, event->tid);
    if (history && !history->exited_at)
        history->exited_at = event->time;
}

static bool meet_running_thread(struct sideband *sideband, const struct sideband_event *event)
{
    struct task_history *history = sideband_history_of(sideband, event->tid);
    if (history && history->exited_at) {
        history->seen_after_exit = event->time;
        if (event->time - history->exited_at < LONGEST_DEATH && VEC_LAST(&history->tasks)->pid == event->pid)
            return true;
    }
    return event->pid < 0 || event->tid < 0 || task_for(sideband, event);
}

static bool replay_switch(struct sideband *sideband, const struct sideband_event *event)
{
    uint64_t *number = map_at(&sideband->cpu_numbers, (uint32_t)event->cpu);
    if (!number || (!*number && !VEC_PUSH(&sideband->cpus, (struct cpu_history){0})))
        return false;
    *number = *number ? *number : sideband->cpus.count;
    struct cpu_history *history = &sideband->cpus.items[*number - 1];
    bool is_repeat = history->switches.count && VEC_LAST(&history->switches)->tid == event->tid;
    return meet_running_thread(sideband, event) &&
           (is_repeat || VEC_PUSH(&history->switches, (struct cpu_switch){event->time, event->tid}));
}

/* Fails only for want of memory. */
static bool replay(struct sideband *sideband, const struct sideband_event *event)
{
    switch (event->kind) {
    case SIDEBAND_MAP:
    case SIDEBAND_KERNEL_MAP:
    case SIDEBAND_JIT_CODE: return replay_map(sideband, event);
    case SIDEBAND_FORK: return replay_fork(sideband, event);
    case SIDEBAND_EXIT: replay_exit(sideband, event); return true;
    case SIDEBAND_SWITCH: return replay_switch(sideband, event);
    case SIDEBAND_TRACE_START:
        return sideband->trusts_hints && !sideband->has_switches ? meet_running_thread(sideband, event)
                                                                 : replay_switch(sideband, event);
    default: return replay_name(sideband, event);
    }
}

static int by_time(const void *left, const void *right)
{
    const struct sideband_event *a = left, *b = right;
    return a->time != b->time ? COMPARE(a->time, b->time) : COMPARE(a->order, b->order);
}

static bool finish_spaces(struct sideband *sideband, struct process *process, const struct space *beneath,
                          const struct space *overlay, struct error *error)
{
    sideband->replaces_code |= process->epochs.count > 1;
    VEC_EACH (epoch, &process->epochs) {
        if (!epoch->space->beneath)
            epoch->space->beneath = beneath;
        if (!space_overlay(epoch->space, overlay, error))
            return false;
    }
    return true;
}

bool sideband_finish(struct sideband *sideband, const struct space *overlay, struct error *error)
{
    sideband->views = calloc(1, sizeof *sideband->views);
    if (!sideband->views || !process_add_epoch(&sideband->kernel, 0, NULL))
        return FAIL_MEMORY(error);
    sort_by_leading_key(sideband->events.items, sideband->events.count, sizeof(struct sideband_event),
                        by_time);
    VEC_EACH (event, &sideband->events)
        if (!replay(sideband, event))
            return FAIL_MEMORY(error);
    VEC_FREE(&sideband->events);
    VEC_EACH (process, &sideband->processes)
        if (!finish_spaces(sideband, *process, sideband->kernel.epochs.items->space, overlay, error))
            return false;
    return finish_spaces(sideband, &sideband->kernel, NULL, overlay, error);
}

static void free_views(struct space_views *views)
{
    if (!views)
        return;
    VEC_EACH (view, &views->all)
        free(*view);
    VEC_FREE(&views->all);
    map_free(&views->numbers);
    free(views);
}

void sideband_free(struct sideband *sideband)
{
    VEC_EACH (process, &sideband->processes) {
        process_free(*process);
        free(*process);
    }
    VEC_EACH (history, &sideband->tids)
        VEC_FREE(&history->tasks);
    VEC_EACH (history, &sideband->cpus)
        VEC_FREE(&history->switches);
    VEC_FREE(&sideband->events);
    VEC_FREE(&sideband->processes);
    VEC_FREE(&sideband->tids);
    VEC_FREE(&sideband->cpus);
    map_free(&sideband->tid_numbers);
    map_free(&sideband->cpu_numbers);
    process_free(&sideband->kernel);
    free_views(sideband->views);
}
