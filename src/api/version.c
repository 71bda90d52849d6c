#include "unspool/unspool.h"

const char *unspool_version(void)
{
    return UNSPOOL_VERSION;
}
