/* ETMv4 and ETE, bare or in frames, with any registers and any code: see traces.h. */
#include "traces.h"

void fuzz_one(struct cursor input)
{
    struct trace_input trace = trace_input_read(input);
    check_arm_trace(&trace, ETM_V4, ETM_ETE);
}
