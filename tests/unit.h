/* cmocka, with the headers that it needs first, and without its `fail`, since ours has the name. */
#ifndef MLPC_TESTS_UNIT_H
#define MLPC_TESTS_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#pragma push_macro("fail")
#undef fail
#include <cmocka.h>
#pragma pop_macro("fail")

#endif
