/* An Arm snapshot. The input is its files, in the order of seeds_snapshot.py. */
#include "captures.h"

void fuzz_one(struct cursor input)
{
    static const char *const paths[] = {"snapshot.ini", "devices/core.ini",   "devices/etm.ini",
                                        "trace.ini",    "devices/memory.bin", "trace.bin"};
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        fuzz_write(paths[i], fuzz_part(&input));
    check_capture(".", &(struct capture_options){0});
}
