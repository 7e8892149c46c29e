/* Launches each fused kernel in the form that suits the card; see fused/form.cuh. The Makefile
 * defines WITH_sm80, WITH_sm90 and WITH_sm90a for the forms that it has built. */
#include "kernels/cuda/gemm/gemm.h"
#include "kernels/cuda/rows/rows.h"
#include "kernels/cuda/strips/strips.h"

typedef struct {
    __typeof__(launch_gemm) *gemm;
    __typeof__(launch_strips) *strips;
    __typeof__(launch_rows) *rows;
} Form;

#define LAUNCHERS(form) launch_gemm_##form, launch_strips_##form, launch_rows_##form
#define DECLARE(form)                                                                              \
    __typeof__(launch_gemm) launch_gemm_##form;                                                    \
    __typeof__(launch_strips) launch_strips_##form;                                                \
    __typeof__(launch_rows) launch_rows_##form
DECLARE(sm80);
DECLARE(sm90);
DECLARE(sm90a);

static const Form forms[INSTRUCTIONS_SM90A + 1] = {
    [INSTRUCTIONS_SM75] = {0},
#ifdef WITH_sm80
    [INSTRUCTIONS_SM80] = {LAUNCHERS(sm80)},
#endif
#ifdef WITH_sm90
    [INSTRUCTIONS_SM90] = {LAUNCHERS(sm90)},
#endif
#ifdef WITH_sm90a
    [INSTRUCTIONS_SM90A] = {LAUNCHERS(sm90a)},
#endif
};

bool fused_kernels_built(const Card *card) { return forms[card->instructions].gemm; }

cudaError_t launch_gemm(Queue queue, const GemmArgs *args, const WeightsMap *weights) {
    return forms[queue.card.instructions].gemm(queue, args, weights);
}

cudaError_t launch_strips(Queue queue, const StripArgs *args) {
    return forms[queue.card.instructions].strips(queue, args);
}

cudaError_t launch_rows(Queue queue, const RowsArgs *args, int blocks, float *partials,
                        double *squares, LossPart *losses) {
    return forms[queue.card.instructions].rows(queue, args, blocks, partials, squares, losses);
}
