/* ETMv4 and ETE, bare or in frames, with any registers and any code: see traces.h. */
#include "traces.h"

void fuzz_one(struct cursor bytes)
{
    struct trace_input input = trace_input_read(bytes);
    check_arm_trace(&input, ETM_V4, ETM_ETE);
}
