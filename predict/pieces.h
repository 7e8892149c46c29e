/* Prediction from a table in memory, with no copy of the whole. */
#ifndef MLPC_PREDICT_PIECES_H
#define MLPC_PREDICT_PIECES_H

#include "predict/score.h"

/* Gives what score_data would for the table's data set. `sink` may be NULL. */
Status predict_table(const LoadedModel *model, const MemoryTable *table, const Source *source,
                     mlpc_sink sink, void *context, Text *notes);

#endif
