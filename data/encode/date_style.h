/* What a column's dates say together that none of them says alone. */
#ifndef MLPC_DATA_ENCODE_DATE_STYLE_H
#define MLPC_DATA_ENCODE_DATE_STYLE_H

#include "data/read/table.h"

/* Fills in the first year, and the orders that are still DATES_AUTO where the dates show them.
 * Refuses dates like 01/02/2024 whose order nothing shows. `file` and `column` are for messages. */
Status find_date_style(DateStyle *style, const ColumnText *cells, const char *file,
                       const char *column, Text *notes);

#endif
