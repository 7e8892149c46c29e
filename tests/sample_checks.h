/* Assertions on samples. */
#ifndef MLPC_TESTS_SAMPLE_CHECKS_H
#define MLPC_TESTS_SAMPLE_CHECKS_H

#include <string.h>

#include "tests/sample.h"
#include "tests/unit.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define TEST(name) static void name(void **state __attribute__((unused)))

static inline void assert_ok(Status status) {
    assert_string_equal(status ? error_message() : "", "");
}

static inline void assert_mentions(const char *text, const char *part) {
    assert_string_equal(text && strstr(text, part) ? part : text ? text : "", part);
}

static inline void assert_refused(Status status, const char *cause) {
    assert_mentions(status ? error_message() : "no refusal", cause);
}

/* The inputs of every row of a text file. The caller frees them. */
static inline Text encoded(const Sample *sample, const char *text) {
    Text rows = {0};
    assert_ok(
        sample_encode(&rows, sample->training.encoding, text, strlen(text), WANT_INPUTS, NULL));
    return rows;
}

static inline void assert_encodes_as(const Sample *sample, const char *text, const char *expected) {
    Text rows = encoded(sample, text);
    assert_string_equal(rows.chars, expected);
    text_free(&rows);
}

#endif
