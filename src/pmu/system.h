/* The small text files in which the kernel describes the machine. Whoever reads /sys or /proc takes a `root`
 * to put before those names: "" for this machine, or a folder that imitates another. */
#pragma once

#include "base/error.h"
#include "base/vec.h"

typedef VEC(char *) name_list;
typedef VEC(int) cpu_list;

/* The text of "folder/name" without its last newline, to be freed; NULL, with errno set, if there is none. */
char *system_read(const char *folder, const char *name);

/* A file that holds one number, which may be negative. In base 16, its 0x is optional. If this fails, `value`
 * is left as it was. */
bool system_read_number(const char *folder, const char *name, int base, uint64_t *value);

/* What is in "folder/name", with numbers in their natural order. A missing folder is empty, so only a lack of
 * memory fails. */
bool system_list(const char *folder, const char *name, name_list *names, struct error *error);
void name_list_free(name_list *names);

/* A list such as "0-3,6". The result is sorted and has no CPU twice. */
bool cpu_list_parse(const char *text, cpu_list *cpus, struct error *error);
bool cpu_list_has(const cpu_list *cpus, int cpu);
void cpu_list_free(cpu_list *cpus);

bool system_online_cpus(const char *root, cpu_list *cpus, struct error *error);
