#include "data/read/words.h"

#include <string.h>

#include "base/grow.h"
#include "base/random.h"

static uint32_t hash_of(const char *text, size_t length) {
    uint32_t hash = 2166136261U; /* FNV-1a */
    for (size_t i = 0; i < length; i++) hash = (hash ^ (unsigned char)text[i]) * 16777619U;
    return random_mix(hash);
}

/* The word's slot, or the empty one where it belongs. */
static inline int32_t *slot_of(const Words *words, const char *text, size_t length, uint32_t hash) {
    for (size_t at = hash;; at++) {
        int32_t *slot = &words->slots[at & (words->slot_count - 1)];
        if (*slot == 0) return slot;
        if (words->word[*slot - 1].hash != hash) continue;
        /* Most words are too short to repay a call. */
        const char *held = words_text(words, *slot - 1);
        size_t same = 0;
        while (same < length && held[same] && held[same] == text[same]) same++;
        if (same == length && !held[same]) return slot;
    }
}

static Status double_slots(Words *words) {
    const size_t count = words->slot_count ? 2 * words->slot_count : 8;
    int32_t *slots = NULL;
    TRY(NEW(slots, count));
    for (int32_t i = 0; i < words->count; i++) {
        size_t at = words->word[i].hash;
        while (slots[at & (count - 1)]) at++;
        slots[at & (count - 1)] = i + 1;
    }
    free(words->slots);
    words->slots = slots;
    words->slot_count = count;
    return STATUS_OK;
}

Status words_add(Words *words, const char *text, size_t length, int64_t line, int32_t *number) {
    /* A few words get more room, since each collision is a branch that cannot be predicted. */
    const size_t slots_each = words->count < 256 ? 16 : 2;
    if (slots_each * (size_t)words->count >= words->slot_count) TRY(double_slots(words));
    const uint32_t hash = hash_of(text, length);
    int32_t *slot = slot_of(words, text, length, hash);
    if (*slot == 0) {
        Text *all = &words->text;
        TRY(GROW(all->chars, all->capacity, all->length + length + 1));
        TRY(GROW(words->word, words->capacity, (size_t)words->count + 1));
        words->word[words->count] = (Word){.offset = all->length, .line = line, .hash = hash};
        memcpy(all->chars + all->length, text, length);
        all->length += length;
        all->chars[all->length++] = 0;
        *slot = ++words->count;
    }
    words->word[*slot - 1].uses++;
    if (number) *number = *slot - 1;
    return STATUS_OK;
}

int32_t words_find_sized(const Words *words, const char *text, size_t length) {
    if (words->count == 0) return -1;
    return *slot_of(words, text, length, hash_of(text, length)) - 1;
}

Status words_add_list(Words *words, const char *list) {
    while (list && *list) {
        list += strspn(list, " ,");
        size_t length = strcspn(list, ",");
        const char *next = list + length;
        while (length > 0 && list[length - 1] == ' ') length--;
        if (length > 0) TRY(words_add(words, list, length, 0, NULL));
        list = next;
    }
    return STATUS_OK;
}

void words_free(Words *words) {
    text_free(&words->text);
    free(words->word);
    free(words->slots);
    *words = (Words){0};
}
