/* From a setting's name and text to its value. */
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/suggest.h"
#include "train/settings/options.h"

Status option_find(const Option **option, const char *name) {
    for (*option = options; (*option)->about.name; ++*option)
        if (!strcmp((*option)->about.name, name)) return STATUS_OK;
    Suggestion meant = {.typed = name};
    for (const Option *other = options; other->about.name; other++)
        suggest(&meant, other->about.name);
    if (!meant.nearest) return fail(STATUS_USAGE, "unknown setting %s", name);
    return fail(STATUS_USAGE, "unknown setting %s: did you mean %s?", name, meant.nearest);
}

/* The index of `word` in "a|b|c", or -1. */
static int choice_index(const char *choices, const char *word) {
    for (int index = 0;; index++) {
        const size_t length = strcspn(choices, "|");
        if (length == strlen(word) && !strncmp(choices, word, length)) return index;
        if (!choices[length]) return -1;
        choices += length + 1;
    }
}

typedef union {
    int64_t whole;
    double real;
} Number;

/* Reads numbers in the option's range, separated by commas. Returns their count, or 0. */
static int read_numbers(const Option *option, const char *text, Number *numbers, int most) {
    const bool real =
        option->kind == KIND_REAL || option->kind == KIND_PAIR || option->kind == KIND_LEVELS;
    for (int count = 0; count < most;) {
        char *end = NULL;
        errno = 0;
        Number *number = &numbers[count++];
        if (real) number->real = strtod_l(text, &end, c_locale());
        if (!real) number->whole = strtoll(text, &end, 10);
        const double value = real ? number->real : (double)number->whole;
        if (end == text || errno || !(value >= option->min && value <= option->max)) return 0;
        if (*end != ',') return *end ? 0 : count;
        text = end + 1;
    }
    return 0;
}

static Status refuse_number(const Option *option, const char *value) {
    const char *wanted = option->kind == KIND_REAL     ? "a number"
                         : option->kind == KIND_PAIR   ? "two numbers, as in 0.9,0.999,"
                         : option->kind == KIND_WIDTHS ? "none, or up to 63 widths, as in 256,128,"
                         : option->kind == KIND_LEVELS ? "up to 255 different numbers"
                                                       : "a whole number";
    return fail(STATUS_USAGE, "--%s takes %s from %s to %s, not '%s'", option->about.name, wanted,
                number_text(option->min).chars, number_text(option->max).chars, value);
}

static Status parse_numbers(const Option *option, void *field, const char *value) {
    Number numbers[MAX_LAYERS - 1];
    const int count = read_numbers(option, value, numbers, MAX_LAYERS - 1);
    if (option->kind == KIND_WIDTHS) {
        if (!count && strcmp(value, "none") != 0) return refuse_number(option, value);
        Widths *widths = field;
        *widths = (Widths){.count = count};
        for (int i = 0; i < count; i++) widths->width[i] = (int)numbers[i].whole;
        return STATUS_OK;
    }
    if (count != (option->kind == KIND_PAIR ? 2 : 1)) return refuse_number(option, value);
    if (option->kind == KIND_INT)
        *(int *)field = (int)numbers[0].whole;
    else
        memcpy(field, numbers, (size_t)count * sizeof *numbers);
    return STATUS_OK;
}

static Status parse_levels(const Option *option, Quantiles *field, const char *value) {
    Number numbers[MAX_QUANTILES];
    Quantiles sorted;
    memset(&sorted, 0, sizeof sorted); /* a resume compares the bytes */
    const int count = read_numbers(option, value, numbers, MAX_QUANTILES);
    for (; sorted.count < count; sorted.count++) {
        const double level = numbers[sorted.count].real;
        int at = sorted.count;
        for (; at > 0 && sorted.level[at - 1] > level; at--)
            sorted.level[at] = sorted.level[at - 1];
        if (at > 0 && sorted.level[at - 1] == level) return refuse_number(option, value);
        sorted.level[at] = level;
    }
    if (!count) return refuse_number(option, value);
    memcpy(field, &sorted, sizeof sorted);
    return STATUS_OK;
}

static Status parse_char(const Option *option, char *field, const char *value) {
    const char *choices = option->about.value;
    if (!strcmp(value, "tab") || !strcmp(value, "\\t")) value = "\t";
    if (strlen(value) != 1 || !isascii(*value) || strchr("\"\r\n", *value) ||
        (strchr(choices, '|') && choice_index(choices, value) < 0))
        return fail(STATUS_USAGE, "--%s takes one character (%s), not '%s'", option->about.name,
                    option->about.help, value);
    *field = *value;
    return STATUS_OK;
}

static Status parse_choice(const Option *option, void *field, const char *value) {
    const char *choices = option->kind == KIND_BOOL ? "yes|no" : option->about.value;
    const int index = choice_index(choices, value);
    if (index < 0)
        return fail(STATUS_USAGE, "--%s takes %s, not '%s'", option->about.name, choices, value);
    if (option->kind == KIND_BOOL)
        *(bool *)field = index == 0;
    else
        memcpy(field, &index, sizeof index);
    return STATUS_OK;
}

Status option_parse(const Option *option, Settings *settings, const char *value) {
    void *field = (char *)settings + option->offset;
    if (!*value) return fail(STATUS_USAGE, "--%s is empty", option->about.name);
    switch (option->kind) {
    case KIND_MARK: return STATUS_OK;
    case KIND_TEXT:
    case KIND_LIST:
    case KIND_PATH: *(const char **)field = value; return STATUS_OK;
    case KIND_BOOL:
    case KIND_CHOICE: return parse_choice(option, field, value);
    case KIND_CHAR: return parse_char(option, field, value);
    case KIND_LEVELS: return parse_levels(option, field, value);
    default: return parse_numbers(option, field, value);
    }
}
