/* cmocka, with the headers that it needs before it. */
#pragma once

#include "support/random.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define TEST(name) static void name(void **unused __attribute__((unused)))
