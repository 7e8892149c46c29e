/* Finds a model's columns in a data set, in time that grows with their number and no faster. */
#ifndef MLPC_DATA_ENCODE_MATCH_H
#define MLPC_DATA_ENCODE_MATCH_H

#include "data/encode/lookup.h"

/* Each gives an array with a place for every feature, or target. The caller frees it, also after a
 * failure. */
Status match_features(Place **places, const Dataset *dataset, const Encoding *encoding);
Status match_targets(Place **places, const Dataset *dataset, const Encoding *encoding);

#endif
