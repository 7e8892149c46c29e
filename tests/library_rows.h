/* A small data set in memory, for the tests of libmlpc. */
#ifndef MLPC_TESTS_LIBRARY_ROWS_H
#define MLPC_TESTS_LIBRARY_ROWS_H

#include "base/random.h"
#include "tests/library.h"
#include "tests/shell.h"

enum { ROWS = 600, INPUTS = 4, OUTPUTS = 3 };
static float x[ROWS][INPUTS], targets[ROWS][OUTPUTS];
static int32_t labels[ROWS];

/* The last input is constant. */
static inline int make_rows(void **state) {
    (void)state;
    for (uint32_t r = 0; r < ROWS; r++) {
        for (uint32_t i = 0; i < INPUTS - 1; i++) x[r][i] = 2 * random_unit(i + 1, r) - 1;
        x[r][INPUTS - 1] = 0.5F;
        for (int i = 0; i < OUTPUTS; i++) targets[r][i] = x[r][i] * x[r][(i + 1) % 3] + (float)i;
        labels[r] = (x[r][0] > 0) + (x[r][1] > 0);
    }
    return 0;
}

static inline mlpc_data *array_data(bool classify) {
    mlpc_data *data = NULL;
    OK(mlpc_data_from_arrays(&data, ROWS, &(mlpc_array){x, MLPC_FLOAT, INPUTS},
                             classify ? &(mlpc_array){labels, MLPC_INT32, 1}
                                      : &(mlpc_array){targets, MLPC_FLOAT, OUTPUTS}));
    return data;
}

#endif
