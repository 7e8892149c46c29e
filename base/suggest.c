#include "base/suggest.h"

#include "base/integers.h"

#include <stdbool.h>
#include <string.h>

enum { LONGEST_NAME = 32 };

/* Levenshtein's distance, with a swap of neighbours as one edit. */
static int edit_distance(const char *a, const char *b) {
    const int rows = (int)strnlen(a, LONGEST_NAME), columns = (int)strnlen(b, LONGEST_NAME);
    int cost[LONGEST_NAME + 1][LONGEST_NAME + 1] = {{0}};
    for (int i = 0; i <= rows; i++)
        for (int j = 0; j <= columns; j++) {
            int best = i + j;
            if (i && j)
                best = min_int(cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]),
                               min_int(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = min_int(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    return cost[rows][columns];
}

/* What other trainers call things, too far off for the distance to find. */
static const char *const synonyms[][2] = {
    {"learning-rate", "lr"}, {"learning_rate", "lr"}, {"wd", "weight-decay"}, {"layers", "hidden"},
    {"force", "overwrite"},  {"sep", "delimiter"},    {"loss", "task"},
};

/* An edit counts as 2, so that a name's start and a name within the other can rank in between. */
static int distance_to(const char *typed, const char *name) {
    for (size_t i = 0; i < sizeof synonyms / sizeof *synonyms; i++)
        if (!strcmp(typed, synonyms[i][0]) && !strcmp(name, synonyms[i][1])) return 0;
    if (*typed && !strncmp(typed, name, strlen(typed))) return 1;
    const bool within =
        strlen(typed) > 2 && strlen(name) > 2 && (strstr(typed, name) || strstr(name, typed));
    const int edits = 2 * edit_distance(typed, name);
    return within ? min_int(edits, 3) : edits;
}

void suggest(Suggestion *suggestion, const char *name) {
    const int too_far = strlen(suggestion->typed) < 5 ? 4 : 6;
    const int distance = distance_to(suggestion->typed, name);
    if (distance >= (suggestion->nearest ? suggestion->distance : too_far)) return;
    suggestion->nearest = name;
    suggestion->distance = distance;
}
