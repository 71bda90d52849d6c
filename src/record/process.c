#include "record/process.h"

#include "pmu/system.h"
#include "record/maps_path.h"

#include <stdio.h>

static bool list_numbers(const char *name, pid_list *numbers, struct error *error)
{
    AUTO(name_list_free) name_list names = {0};
    if (!system_list("/proc", name, &names, error))
        return false;
    VEC_EACH (entry, &names) {
        pid_t number = (pid_t)strtol(*entry, NULL, 10);
        if (number > 0 && !VEC_PUSH(numbers, number))
            return FAIL_MEMORY(error);
    }
    return true;
}

bool process_list_all(pid_list *pids, struct error *error)
{
    return list_numbers("", pids, error);
}

bool process_list_threads(pid_t pid, pid_list *tids, struct error *error)
{
    char name[32];
    snprintf(name, sizeof name, "%d/task", pid);
    return list_numbers(name, tids, error);
}

void pid_list_free(pid_list *pids)
{
    VEC_FREE(pids);
}

static int by_number(const void *left, const void *right)
{
    return COMPARE(*(const pid_t *)left, *(const pid_t *)right);
}

void pid_list_sort(pid_list *pids)
{
    size_t kept = 0;
    VEC_SORT(pids, by_number);
    VEC_EACH (pid, pids)
        if (!kept || pids->items[kept - 1] != *pid)
            pids->items[kept++] = *pid;
    pids->count = kept;
}

void pid_list_remove(pid_list *pids, pid_t unwanted)
{
    size_t kept = 0;
    VEC_EACH (pid, pids)
        if (*pid != unwanted)
            pids->items[kept++] = *pid;
    pids->count = kept;
}

static char *read_of_process(pid_t pid, const char *file)
{
    char name[32];
    snprintf(name, sizeof name, "%d/%s", pid, file);
    return system_read("/proc", name);
}

static pid_t number_after(const char *text, const char *label)
{
    const char *line = strstr(text, label);
    return line ? (pid_t)strtol(line + strlen(label), NULL, 10) : 0;
}

bool thread_read_status(pid_t tid, struct thread_status *status)
{
    AUTO_FREE char *text = read_of_process(tid, "status");
    AUTO_FREE char *name = read_of_process(tid, "comm");
    if (!text || !name)
        return false;
    status->pid = number_after(text, "\nTgid:");
    status->parent = number_after(text, "\nPPid:");
    snprintf(status->name, sizeof status->name, "%s", name);
    return true;
}

bool process_is_running(pid_t pid)
{
    AUTO_FREE char *text = read_of_process(pid, "status");
    return text && !strstr(text, "\nState:\tZ") && !strstr(text, "\nState:\tX");
}

/* "start-end r-xp offset device inode   path" */
static bool parse_code_mapping(char *line, struct process_mapping *mapping)
{
    char *fields[5];
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (!(fields[i] = strsep(&line, " ")))
            return false;
    char *dash;
    mapping->start = strtoull(fields[0], &dash, 16);
    mapping->end = *dash ? strtoull(dash + 1, NULL, 16) : 0;
    mapping->offset = strtoull(fields[2], NULL, 16);
    line = line ? line + strspn(line, " ") : NULL;
    mapping->path = line && *line ? maps_path_unescape(line) : "//anon";
    return strchr(fields[1], 'x');
}

bool process_read_maps(pid_t pid, struct process_maps *maps, struct error *error)
{
    *maps = (struct process_maps){.text = read_of_process(pid, "maps")};
    for (char *rest = maps->text; rest;) {
        struct process_mapping mapping;
        if (parse_code_mapping(strsep(&rest, "\n"), &mapping) && !VEC_PUSH(&maps->code, mapping))
            return FAIL_MEMORY(error);
    }
    return true;
}

void process_maps_free(struct process_maps *maps)
{
    free(maps->text);
    VEC_FREE(&maps->code);
}
