/* A path as /proc/PID/maps spells it, where a line break is \012. The plugin uses this too. */
#pragma once

#include <string.h>

static inline char *maps_path_unescape(char *path)
{
    for (char *at = path; (at = strstr(at, "\\012")); at++) {
        *at = '\n';
        memmove(at + 1, at + 4, strlen(at + 4) + 1);
    }
    return path;
}
