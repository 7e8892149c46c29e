/* Stands in for comm/cuda in a build without the CUDA toolkit. */
#include "comm/reduce.h"

Status transport_cuda(Reducer *reducer) {
    (void)reducer;
    return fail(STATUS_DEVICE, "this build has no CUDA back end");
}
