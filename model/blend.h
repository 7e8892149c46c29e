/* How a row goes through an ensemble: it is encoded once for each group of members that make the
 * same inputs, and their predictions are added up in one order. */
#ifndef MLPC_MODEL_BLEND_H
#define MLPC_MODEL_BLEND_H

#include "model/ensemble.h"

typedef struct {
    const Encoding *encoding; /* of its first member */
    /* [features]: from the index of a category in Blend.columns to the group's own, or to -1. An
     * entry is NULL for a number, and the whole is NULL if this is the only group. */
    int **recode;
} InputGroup;

typedef struct {
    int member, group;
    double share; /* all add up to 1 */
} BlendTerm;

/* It borrows from the ensemble. */
typedef struct {
    int groups, terms, features;
    InputGroup *group;
    BlendTerm *term; /* one for each member, group by group */
    /* [features], for their names and categories alone: the first member's categories, then those
     * that only others know. A caller's rows number categories as these do. */
    Column *columns;
} Blend;

/* Free the blend even if this fails. */
Status blend_open(Blend *blend, const Ensemble *ensemble);
void blend_free(Blend *blend);

/* The members' nets, and each group's columns in full. */
void blend_describe(const Blend *blend, const Ensemble *ensemble, Text *text);

#endif
