/* Notes on what may be a mistake in the data or in its split. Only the user can tell. */
#ifndef MLPC_DATA_ENCODE_SLIPS_H
#define MLPC_DATA_ENCODE_SLIPS_H

#include "data/encode/units.h"

/* Categories that differ only in case, and a spelling that occurs once among common ones. */
void note_spellings(const Dataset *dataset, const Encoding *encoding, Text *notes);

/* Names a column that looks like an ID and recurs, so that a random split would score the model on
 * customers or patients that it has met. */
Status note_recurring_id(const Dataset *dataset, const Encoding *encoding, Text *notes);

#endif
