/* The name that a mistyped one was meant to be. */
#ifndef MLPC_BASE_SUGGEST_H
#define MLPC_BASE_SUGGEST_H

/* Starts as {.typed = word}. `nearest` stays NULL while no name is near enough. */
typedef struct {
    const char *typed, *nearest;
    int distance;
} Suggestion;

/* Keeps `name` if it is nearer than all that were offered before. */
void suggest(Suggestion *suggestion, const char *name);

#endif
