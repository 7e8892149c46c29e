/* Permutation importance, on a sample of rows that is drawn as they stream past. */
#ifndef MLPC_PREDICT_IMPORTANCE_H
#define MLPC_PREDICT_IMPORTANCE_H

#include "data/encode/examples.h"
#include "predict/loaded.h"

typedef struct Shuffler Shuffler;

/* Borrows the model, and refuses one that would take too long. Free the shuffler after a failure
 * too. */
Status shuffler_open(Shuffler **shuffler, const LoadedModel *model);
/* Takes NULL. */
void shuffler_free(Shuffler *shuffler);

/* The examples need their targets. The sample does not depend on how they are cut into pieces. */
Status shuffler_add(Shuffler *shuffler, const Examples *examples);

/* Needs a row of some weight. The inputs come from the largest rise in the loss to the least. */
Status shuffler_rank(Shuffler *shuffler, int threads, mlpc_importance *importance /* [features] */);

#endif
