/* One table of kernels. The including file defines:
 *   KERNELS, NAME   the table's symbol, and its name for people
 *   TARGET          the attribute that allows its instructions
 *   FMA             a float times a float, plus a float
 *   VECTOR_FMA      a float times a vector, plus a vector
 *   LANES           the floats in a vector
 *   PANEL, PANEL_ROWS   the columns and rows of C that fit the registers
 *   BLOCK_DEPTH     the rows of a panel of B that fit the first-level cache */
#include <string.h>

typedef float Vector __attribute__((vector_size(LANES * sizeof(float)), aligned(4), may_alias));
typedef float Four __attribute__((vector_size(4 * sizeof(float)), aligned(4), may_alias));
#define INLINE FORMULA TARGET

#include "kernels/cpu/gelu.inc"

#include "kernels/cpu/elementwise.inc"
#include "kernels/cpu/product.inc"

const Kernels KERNELS = {
    .name = NAME,
    .multiply = multiply,
    .pack = pack,
    .activate = activate_units,
    .scale = scale_by,
    .cross_entropy = cross_entropy_row,
    .elementwise_loss = elementwise_loss_row,
    .add = add,
    .sum_of_squares = sum_of_squares,
    .update = update,
};
