/* Finds a model's columns in a data set, in time that grows with their number and no faster. */
#ifndef MLPC_DATA_ENCODE_MATCH_H
#define MLPC_DATA_ENCODE_MATCH_H

#include "data/encode/lookup.h"

/* dataset_load and dataset_stream, for a file that is meant for `encoding`, which may be NULL. */
Status dataset_load_for(Dataset **dataset, const Source *source, const Encoding *encoding,
                        Text *notes);
Status dataset_stream_for(const Source *source, const Encoding *encoding,
                          Status (*visit)(const Dataset *, void *), void *context, Text *notes);

/* Each gives an array with a place for every feature, or target. The caller frees it, also after a
 * failure. */
Status match_features(Place **places, const Dataset *dataset, const Encoding *encoding);
Status match_targets(Place **places, const Dataset *dataset, const Encoding *encoding);

/* The place of the rows' weights. It has no table if the model or the data has no such column. */
Place match_weight(const Dataset *dataset, const Encoding *encoding);

#endif
