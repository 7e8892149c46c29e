/* What the tests of libmlpc share. */
#ifndef MLPC_TESTS_LIBRARY_H
#define MLPC_TESTS_LIBRARY_H

#include "mlpc.h"

#define OK(call) assert_string_equal((call) ? mlpc_error() : "", "")

/* From "name value name value ...". Unless they say otherwise, for a small net on the CPU. */
mlpc_settings *settings_of(const char *words);

/* Takes `data`. Trains to the end, however often `callback` stops it. */
mlpc_model *trained(mlpc_data *data, const char *words, mlpc_callback callback, void *context);

/* Takes both. */
void assert_same_weights(mlpc_model *a, mlpc_model *b);

/* Holds mlpc_input_gradient against differences of predictions at `x`, for its first `numbers`
 * inputs. The model has at most 16 inputs and outputs. */
void assert_gradient_matches(const mlpc_model *model, const float *x, int numbers);

/* Forks, and fails unless `work` returns true in the child. A child that hangs is killed. */
void assert_in_child(bool (*work)(void *), void *context);

/* Words for each way to run a step that this machine's GPU has, ending in NULL. */
const char *const *gpu_recipes(void);

#endif
