/* Prediction and scoring over a data set or a streamed file. A `sink` may be NULL. */
#ifndef MLPC_PREDICT_SCORE_H
#define MLPC_PREDICT_SCORE_H

#include "data/encode/examples.h"
#include "predict/loaded.h"

/* `visit` gets each piece of the data, and then `sink` its predictions. Either may be NULL. */
typedef struct {
    ExamplesVisit visit;
    mlpc_sink sink;
    void *context;
} Receiver;

Status send_predictions(const mlpc_predictions *batch, mlpc_sink sink, void *context);

/* Goes through `dataset`, or the source's file if that is NULL, on the source's threads. With no
 * `score` it only predicts, and the rows need no targets. */
Status score_data(const LoadedModel *model, const Dataset *dataset, const Source *source,
                  mlpc_score *score, Receiver receiver, Text *notes);

/* Scores `count` evenly spaced examples. */
Status score_examples(const LoadedModel *model, const Examples *examples, int32_t count,
                      mlpc_score *score, mlpc_sink sink, void *context);

typedef struct {
    const LoadedModel *model;
    const Examples *examples;
} ScoredPart;

/* One score over all the parts, each of which is predicted by its own model, in turn. */
Status score_parts(const ScoredPart *parts, int count, mlpc_score *score, mlpc_sink sink,
                   void *context);

#endif
