#include "tests/shell.h"

#include <ftw.h>
#include <libgen.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/random.h"

static char repo[PATH_MAX], scratch[PATH_MAX];

static void put_build_on_path(void) {
    char self[PATH_MAX], *path = NULL;
    const char *named = getenv("MLPC_BUILD");
    assert_non_null(realpath(named ? named : "/proc/self/exe", self));
    const char *build = named ? self : dirname(dirname(self));
    assert_true(asprintf(&path, "%s:%s/examples:%s", build, build, getenv("PATH")) > 0);
    setenv("PATH", path, 1);
    free(path);
}

int shell_enter(void **state) {
    (void)state;
    if (!*repo) {
        if (!getcwd(repo, sizeof repo)) return -1;
        setenv("REPO", repo, 1);
        put_build_on_path();
    }
    const char *temporary = getenv("TMPDIR");
    snprintf(scratch, sizeof scratch, "%s/mlpc-test-XXXXXX", temporary ? temporary : "/tmp");
    return mkdtemp(scratch) ? chdir(scratch) : -1;
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *walk) {
    (void)info, (void)type, (void)walk;
    return remove(path);
}

int shell_leave(void **state) {
    (void)state;
    return chdir(repo) || nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS) ? -1 : 0;
}

pid_t shell_start(const char *line) {
    pid_t child = 0;
    char *arguments[] = {"sh", "-c", (char *)line, NULL};
    assert_int_equal(posix_spawn(&child, "/bin/sh", NULL, NULL, arguments, environ), 0);
    return child;
}

int shell_wait(pid_t child) {
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

const char *expect(int code, const char *words, const char *format, ...) {
    static char output[1 << 16];
    char command[4096], line[4200];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(command, sizeof command, format, arguments);
    va_end(arguments);
    snprintf(line, sizeof line, "( %s ) >.output 2>&1 </dev/null", command);
    const int got = shell_wait(shell_start(line));

    FILE *file = fopen(".output", "r");
    assert_non_null(file);
    output[fread(output, 1, sizeof output - 1, file)] = '\0';
    fclose(file);
    /* A sanitizer exits 1 too, which would pass for a refusal. */
    const bool right = got == code && strstr(output, words) && !strstr(output, "Sanitizer") &&
                       !strstr(output, "runtime error");
    if (!right)
        fprintf(stderr, "%s\nshould exit %d saying \"%s\", and exited %d saying:\n%s\n", command,
                code, words, got, output);
    assert_true(right);
    return output;
}

void expect_same_runs(const char *one, const char *other) {
    succeed("a=%s b=%s; order=$(grep -q member $a/metrics.jsonl && echo sort || echo cat);"
            " cmp $a/model.safetensors $b/model.safetensors && $order $a/metrics.jsonl > lines &&"
            " $order $b/metrics.jsonl | cmp - lines &&"
            " f=out_of_fold.csv && if test -e $a/$f -o -e $b/$f; then cmp $a/$f $b/$f; fi",
            one, other);
}

double number_after(const char *text, const char *key) {
    const char *found = strstr(text, key);
    assert_non_null(found);
    return found ? strtod(found + strlen(key), NULL) : 0;
}

void write_table(const char *path, int rows) {
    static const char *const colours[] = {"red", "green", "blue"};
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs("a,b,colour,side,level\n", file);
    for (uint32_t row = 0; row < (uint32_t)rows; row++) {
        const double a = random_unit(1, row), b = 100 * random_unit(2, row);
        const uint32_t colour = random_bits(3, row) % 3;
        fprintf(file, "%.5f,%.3f,%s,%s,%.4f\n", a, b, colours[colour],
                a > b / 100 ? "right" : "left", 1000 + 20 * a + b / 10 + 5 * colour);
    }
    assert_int_equal(fclose(file), 0);
}
