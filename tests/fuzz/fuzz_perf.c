/* A perf.data or a simpleperf recording in any form, through to decoding. The input is the code that its
 * mappings may name as "code", and then the capture. */
#include "captures.h"

void fuzz_one(struct cursor input)
{
    fuzz_write("tree/code", fuzz_part(&input));
    fuzz_write("perf.data", input);
    check_capture("perf.data", &(struct capture_options){.binaries = {(const char *[]){"tree"}, 1}});
}
