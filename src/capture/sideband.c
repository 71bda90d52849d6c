#include "capture/sideband.h"

bool sideband_add(struct sideband *sideband, struct sideband_event event, struct error *error)
{
    event.order = sideband->events.count;
    return VEC_PUSH(&sideband->events, event) || FAIL_MEMORY(error);
}

static struct task_history *history_of(const struct sideband *sideband, int32_t tid)
{
    uint64_t number = map_get(&sideband->tid_numbers, (uint32_t)tid);
    return number ? &sideband->tids.items[number - 1] : NULL;
}

static struct task *latest_task(const struct sideband *sideband, int32_t tid)
{
    struct task_history *history = history_of(sideband, tid);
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
    return VEC_PUSH(&history->tasks, task) ? VEC_LAST(&history->tasks) : NULL;
}

static struct space *current_space(const struct process *process)
{
    return VEC_LAST(&process->epochs)->space;
}

/* The new space starts as a copy of `origin`, or empty. */
static bool add_epoch(struct sideband *sideband, struct process *process, uint64_t from,
                      const struct space *origin)
{
    struct error ignored;
    struct space *space = calloc(1, sizeof *space);
    if (!space || !VEC_PUSH(&process->epochs, (struct epoch){from, space})) {
        free(space);
        return false;
    }
    sideband->replaces_code |= process->epochs.count > 1;
    space->beneath = &sideband->kernel;
    return !origin || space_copy(space, origin, &ignored);
}

static struct process *add_process(struct sideband *sideband, const struct space *origin)
{
    struct process *process = calloc(1, sizeof *process);
    if (!process || !VEC_PUSH(&sideband->processes, process)) {
        free(process);
        return NULL;
    }
    return add_epoch(sideband, process, 0, origin) ? process : NULL;
}

/* The thread that an event is about, which is made up if it began before the recording. */
static struct task *task_for(struct sideband *sideband, int32_t pid, int32_t tid)
{
    struct task *task = latest_task(sideband, tid);
    if (task && task->pid == pid)
        return task;
    struct task *leader = latest_task(sideband, pid);
    if (!leader || leader->pid != pid) {
        struct process *process = add_process(sideband, NULL);
        uint64_t from = leader ? leader->from : 0;
        leader =
            process ? add_task(sideband, (struct task){from, pid, pid, ++sideband->thread_count, "", process})
                    : NULL;
    }
    if (!leader || tid == pid)
        return leader;
    return add_task(sideband, (struct task){task ? task->from : 0, pid, tid, ++sideband->thread_count,
                                            leader->name, leader->process});
}

static bool replay_fork(struct sideband *sideband, const struct sideband_event *event)
{
    const struct task *parent = latest_task(sideband, event->parent_tid);
    struct task task = {
        event->time, event->pid, event->tid, ++sideband->thread_count, parent ? parent->name : "", NULL};
    if (event->pid == event->tid) {
        task.process = add_process(sideband, parent ? current_space(parent->process) : NULL);
    } else {
        const struct task *leader = task_for(sideband, event->pid, event->pid);
        task.process = leader ? leader->process : NULL;
    }
    return task.process && add_task(sideband, task);
}

static bool replay_name(struct sideband *sideband, const struct sideband_event *event)
{
    struct task *task = task_for(sideband, event->pid, event->tid);
    if (!task)
        return false;
    if (event->kind == SIDEBAND_EXEC && current_space(task->process)->mappings.count &&
        !add_epoch(sideband, task->process, event->time, NULL))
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

static bool replay_map(struct sideband *sideband, const struct sideband_event *event)
{
    struct error ignored;
    struct task *task = task_for(sideband, event->pid, event->tid);
    if (!task)
        return false;
    const struct epoch *epoch = VEC_LAST(&task->process->epochs);
    if (event->time > epoch->from && space_conflicts(epoch->space, &event->mapping) &&
        !add_epoch(sideband, task->process, event->time, epoch->space))
        return false;
    return space_map(current_space(task->process), event->mapping, &ignored);
}

static bool replay_switch(struct sideband *sideband, const struct sideband_event *event)
{
    uint64_t *number = map_at(&sideband->cpu_numbers, (uint32_t)event->cpu);
    if (!number || (!*number && !VEC_PUSH(&sideband->cpus, (struct cpu_history){0})))
        return false;
    *number = *number ? *number : sideband->cpus.count;
    struct cpu_history *history = &sideband->cpus.items[*number - 1];
    if (event->pid >= 0 && event->tid >= 0 && !task_for(sideband, event->pid, event->tid))
        return false;
    bool is_repeat = history->switches.count && VEC_LAST(&history->switches)->tid == event->tid;
    return is_repeat || VEC_PUSH(&history->switches, (struct cpu_switch){event->time, event->tid});
}

/* Fails only for want of memory. */
static bool replay(struct sideband *sideband, const struct sideband_event *event)
{
    struct error ignored;
    switch (event->kind) {
    case SIDEBAND_MAP: return replay_map(sideband, event);
    case SIDEBAND_KERNEL_MAP: return space_map(&sideband->kernel, event->mapping, &ignored);
    case SIDEBAND_FORK: return replay_fork(sideband, event);
    case SIDEBAND_SWITCH: return replay_switch(sideband, event);
    default: return replay_name(sideband, event);
    }
}

static int by_time(const void *left, const void *right)
{
    const struct sideband_event *a = left, *b = right;
    return a->time != b->time ? COMPARE(a->time, b->time) : COMPARE(a->order, b->order);
}

bool sideband_finish(struct sideband *sideband, const struct space *overlay, struct error *error)
{
    VEC_SORT(&sideband->events, by_time);
    VEC_EACH (event, &sideband->events)
        if (!replay(sideband, event))
            return FAIL_MEMORY(error);
    VEC_FREE(&sideband->events);
    VEC_EACH (process, &sideband->processes)
        VEC_EACH (epoch, &(*process)->epochs)
            if (!space_overlay(epoch->space, overlay, error))
                return false;
    return space_overlay(&sideband->kernel, overlay, error);
}

void sideband_free(struct sideband *sideband)
{
    VEC_EACH (process, &sideband->processes) {
        VEC_EACH (epoch, &(*process)->epochs) {
            space_free(epoch->space);
            free(epoch->space);
        }
        VEC_FREE(&(*process)->epochs);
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
    space_free(&sideband->kernel);
}

/* Of items that begin with their time, the one in force: the first also holds before its time. */
static const void *in_force(const void *items, size_t count, size_t size, uint64_t time,
                            struct whereabouts *where)
{
    size_t next = MAX(vec_count_up_to(items, count, size, 0, time), 1);
    const uint8_t *item = (const uint8_t *)items + (next - 1) * size;
    if (next > 1)
        where->from = MAX(where->from, load64(item));
    if (next < count)
        where->until = MIN(where->until, load64(item + size));
    return item;
}

#define IN_FORCE(vec, time, where) \
    ((__typeof__(&(vec)->items[0]))in_force((vec)->items, (vec)->count, sizeof *(vec)->items, time, where))

struct whereabouts sideband_locate(const struct sideband *sideband, int32_t tid, int32_t cpu, uint64_t time)
{
    struct whereabouts where = {.space = &sideband->kernel, .until = UINT64_MAX, .tid = tid};
    uint64_t cpu_number = tid < 0 ? map_get(&sideband->cpu_numbers, (uint32_t)cpu) : 0;
    if (cpu_number)
        where.tid = IN_FORCE(&sideband->cpus.items[cpu_number - 1].switches, time, &where)->tid;
    const struct task_history *history = history_of(sideband, (int32_t)where.tid);
    if (history) {
        where.task = IN_FORCE(&history->tasks, time, &where);
        where.space = IN_FORCE(&where.task->process->epochs, time, &where)->space;
    }
    return where;
}
