/* The files that go with a perf.data: a jitdump, a list of JIT names, and the copies of kcore and kallsyms.
 * The input is these, and then the capture. */
#include "captures.h"

void fuzz_one(struct cursor input)
{
    static const char *const paths[] = {"folder/jit-7.dump", "folder/perf-7.map", "folder/kcore_dir/kcore",
                                        "folder/kcore_dir/kallsyms"};
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        fuzz_write(paths[i], fuzz_part(&input));
    fuzz_write("folder/data", input);
    check_capture("folder/data", &(struct capture_options){0});
}
