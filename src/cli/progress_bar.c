/* The progress bar on standard error. It shows only on a terminal and only after half a second of work, and
 * it is erased before anything else is printed. */
#include "base/monotonic.h"
#include "cli/input.h"

#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

enum { QUIET_MS = 500, REDRAW_MS = 100, WIDEST_BAR = 40, TEXT_WIDTH = 32 };

/* There is one standard error, so there is one bar. */
static struct {
    bool is_off, is_drawn;
    uint64_t began, next_draw; /* milliseconds */
} bar;

static void draw(double share, uint64_t elapsed)
{
    struct winsize window = {0};
    int columns = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col ? window.ws_col : 80;
    pid_t foreground = tcgetpgrp(STDERR_FILENO);
    if (columns <= TEXT_WIDTH || (foreground > 0 && foreground != getpgrp()))
        return;
    char cells[WIDEST_BAR + 1] = "";
    int width = MIN(columns - TEXT_WIDTH, WIDEST_BAR);
    for (int i = 0; i < width; i++)
        cells[i] = i < share * width ? '#' : '.';
    unsigned left = (unsigned)MIN((double)elapsed * (1 - share) / share / 1000 + 1, 999 * 60);
    fprintf(stderr, "\rdecoding [%s] %2d%% %u:%02u left\033[K", cells, (int)(share * 100), left / 60,
            left % 60);
    bar.is_drawn = true;
}

static void report(void *context, uint64_t done, uint64_t total)
{
    (void)context;
    if (done == total) {
        progress_bar_erase();
        bar.began = 0;
        return;
    }
    uint64_t now = monotonic_ns() / 1000000;
    if (!bar.began) {
        bar.began = now;
        bar.next_draw = now + QUIET_MS;
    }
    if (bar.is_off || !done || now < bar.next_draw)
        return;
    bar.next_draw = now + REDRAW_MS;
    draw((double)done / (double)total, now - bar.began);
}

struct progress progress_bar(void)
{
    const char *terminal = getenv("TERM");
    bool can_draw = isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
    return (struct progress){.report = can_draw ? report : NULL};
}

void progress_bar_make_way_for(int descriptor)
{
    struct stat status;
    bar.is_off |= isatty(descriptor) || fstat(descriptor, &status) != 0 || S_ISFIFO(status.st_mode) ||
                  S_ISSOCK(status.st_mode);
}

void progress_bar_erase(void)
{
    if (bar.is_drawn)
        fputs("\r\033[K", stderr);
    bar.is_drawn = false;
}
