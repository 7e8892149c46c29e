/* A data set's rows, in the form that mlpc_predict takes. */
#ifndef MLPC_PREDICT_VALUES_H
#define MLPC_PREDICT_VALUES_H

#include "predict/loaded.h"

/* With a NULL data set, reads the source's file whole. The caller frees the values, which are NULL
 * after a failure. */
Status input_values(double **values /* [rows, features] */, size_t *rows, const LoadedModel *model,
                    const Dataset *dataset, Source source, Text *notes);

#endif
