#include "cli/stack_input.h"

#include "base/number.h"

int stack_input_open(struct stack_input *input, const struct invocation *call, struct error *error)
{
    int status = input_open(&input->input, call, error);
    if (status != STATUS_OK)
        return status;
    return stacks_open(&input->stacks, input->input.capture, &input->input.decode, error) ? STATUS_OK
                                                                                          : STATUS_FAILED;
}

void stack_input_close(struct stack_input *input)
{
    stacks_close(&input->stacks);
    input_close(&input->input);
}

int stack_input_finish(const struct stack_input *input, bool is_empty)
{
    uint64_t guesses = input->stacks.guesses, abandoned = input->stacks.abandoned;
    if (is_empty)
        input_explain_emptiness(&input->input, &input->stacks.gaps);
    if (guesses)
        tell_user("in %s stretch%s, several call stacks fit the trace, as after a longjmp or a switch of "
                  "coroutines; the likeliest was taken, and stacks and timelines mark it ambiguous",
                  number_grouped(guesses).text, guesses == 1 ? "" : "es");
    if (abandoned)
        tell_user("in %s place%s, calls nest too deep to follow; the stack ends there and begins afresh",
                  number_grouped(abandoned).text, plural(abandoned));
    return input_finish(&input->input, &input->stacks.gaps);
}
