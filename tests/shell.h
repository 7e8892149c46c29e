/* Runs the command as a user would: from a shell, in a scratch folder. The command is the `mlpc`
 * of the build folder that holds this test program, unless MLPC_BUILD names another folder. */
#ifndef MLPC_TESTS_SHELL_H
#define MLPC_TESTS_SHELL_H

#include <stdbool.h>
#include <sys/types.h>

#include "tests/unit.h"

/* A cmocka set-up and teardown: an empty folder becomes the current one. $REPO is the one that the
 * program started in, which must be the repository's root. */
int shell_enter(void **state);
int shell_leave(void **state);
#define shell_test(test) cmocka_unit_test_setup_teardown(test, shell_enter, shell_leave)

/* Starts a line of shell in the background. Begin it with `exec` to signal the command itself. */
pid_t shell_start(const char *line);
/* The exit code, or 128 and the signal. */
int shell_wait(pid_t child);

/* Runs a line of shell, and fails the test unless it exits with `code` and its stdout and stderr
 * together hold `words`. Returns that output, which lasts until the next call. */
const char *expect(int code, const char *words, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
#define succeed(...) expect(0, "", __VA_ARGS__)

/* Two runs' folders hold the same model, predictions and metrics. Only the lines of several members
 * may come in another order. */
void expect_same_runs(const char *one, const char *other);

/* The number that follows `key` in `text`. */
double number_after(const char *text, const char *key);

/* Columns a, b and colour, then `side` (left or right) and `level`, which both follow from them. */
void write_table(const char *path, int rows);

#endif
