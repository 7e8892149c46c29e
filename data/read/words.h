/* A set of strings, numbered in the order of their arrival. It starts as {0}. */
#ifndef MLPC_DATA_READ_WORDS_H
#define MLPC_DATA_READ_WORDS_H

#include <stdint.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"

typedef struct {
    size_t offset; /* in `text` */
    int64_t line;  /* where it was first met */
    uint32_t hash;
    int32_t uses;
} Word;

typedef struct {
    Text text; /* every word, each with its NUL */
    Word *word;
    size_t capacity;
    int32_t count;
    int32_t *slots; /* a hash table of numbers + 1 */
    size_t slot_count;
} Words;

/* Counts a use of the word, and adds it if it is new. */
Status words_add(Words *words, const char *text, size_t length, int64_t line, int32_t *number);

/* -1 when it is absent. */
int32_t words_find_sized(const Words *words, const char *text, size_t length);

static inline int32_t words_find(const Words *words, const char *text) {
    return words_find_sized(words, text, strlen(text));
}

/* Adds each item of a list like "a, b,c". `list` may be NULL. */
Status words_add_list(Words *words, const char *list);

void words_free(Words *words);

static inline const char *words_text(const Words *words, int32_t number) {
    return words->text.chars + words->word[number].offset;
}

#endif
