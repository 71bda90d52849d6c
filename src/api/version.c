#include "unspool/unspool.h"

#define SPELLED(major, minor, patch) #major "." #minor "." #patch
#define EXPANDED(major, minor, patch) SPELLED(major, minor, patch)

const char *unspool_version(void)
{
    return EXPANDED(UNSPOOL_VERSION_MAJOR, UNSPOOL_VERSION_MINOR, UNSPOOL_VERSION_PATCH);
}
