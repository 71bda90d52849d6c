/* Unspool decodes hardware instruction traces. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

/* The library's version, such as "1.2.3". */
__attribute__((visibility("default"))) const char *unspool_version(void);

#ifdef __cplusplus
}
#endif
