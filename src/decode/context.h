/* Finds which thread, and so which address space, is running at some point of a stream.
 *
 * There are four sources, and the first that knows is believed: the trace itself (Arm's context IDs); the
 * stream, if it is one thread's; the context switches in the sideband, at the trace's time; and the kernel's
 * AUX record for that part of the trace. In a guest, or where the user's images have conditions, the address
 * space is chosen by the trace instead (capture/space_choices.h). */
#pragma once

#include "capture/capture.h"
#include "decode/batch.h"

/* `window` gets the number of the thread's window of trace. */
struct running_thread context_find_thread(const struct flow_context *context, const struct capture *capture,
                                          const struct stream *stream, uint64_t position, uint64_t *window);

/* Numbers the window if pauses cannot be placed. It is then all that was traced since tracing last started.
 */
uint64_t context_window_of_restart(const struct flow_context *context, const struct stream *stream,
                                   uint64_t position, bool is_restarting);

/* Whether the stream has just passed a pause, given the thread and the window that were found. */
bool context_passes_pause(const struct flow_context *context, const struct capture *capture,
                          const struct running_thread *thread, uint64_t window);

/* Whether the context's clock has left the time for which its thread was found. */
bool context_is_outdated(const struct flow_context *context, const struct capture *capture);

/* The ticks during which the context cannot become outdated. `until` gets 0 if that is not known. */
void context_find_quiet_ticks(const struct flow_context *context, const struct capture *capture,
                              uint64_t *from, uint64_t *until);
