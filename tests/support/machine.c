#include "support/machine.h"

#include "base/file.h"
#include "support/test.h"

#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>

struct machine machine_new(void)
{
    struct machine machine = {"/tmp/unspool-machine-XXXXXX"};
    assert_non_null(mkdtemp(machine.root));
    return machine;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

void machine_free(struct machine *machine)
{
    nftw(machine->root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static void write_file(char *path, const char *content)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = 0;
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fprintf(file, "%s\n", content);
    assert_int_equal(fclose(file), 0);
}

void machine_add(const struct machine *machine, const char *folder, const char *lines)
{
    AUTO_FREE char *base = path_join(machine->root, folder);
    AUTO_FREE char *copy = strdup(lines);
    for (char *rest = copy; rest && *rest;) {
        char *content = strsep(&rest, "\n");
        AUTO_FREE char *path = path_join(base, strsep(&content, " "));
        if (content)
            write_file(path, content);
        else
            assert_int_equal(remove(path), 0);
    }
}

void machine_add_pmu(const struct machine *machine, const char *name, const char *lines)
{
    AUTO_FREE char *folder = path_join("sys/bus/event_source/devices", name);
    machine_add(machine, folder, lines);
}
