/* Finds a model's columns in a data set. */
#ifndef MLPC_DATA_ENCODE_MATCH_H
#define MLPC_DATA_ENCODE_MATCH_H

#include "data/encode/lookup.h"

Status match_feature(Place *place, const Dataset *dataset, const Encoding *encoding, int feature);
Status match_target(Place *place, const Dataset *dataset, const Encoding *encoding, int target);

#endif
