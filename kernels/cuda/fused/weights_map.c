#include "kernels/cuda/fused/weights_map.h"

#include "kernels/cuda/runtime/device.h"

Status make_weights_map(WeightsMap *map, void *weights, const Layer *layer, Queue queue) {
    const Seats seats = queue.seats;
    *map = (WeightsMap){.plain = {weights, seats.stride, layer->out_pad, layer->in_pad}};
    if (!has_tma(&queue.card)) return STATUS_OK;
    __typeof__(cuTensorMapEncodeTiled) *encode = NULL;
    TRY(find_in_driver("cuTensorMapEncodeTiled", (void **)&encode));
    const cuuint64_t size[] = {(cuuint64_t)layer->in_pad, (cuuint64_t)layer->out_pad,
                               (cuuint64_t)max_int(seats.count, 1)};
    const cuuint64_t row_bytes = size[0] * sizeof(uint16_t);
    const cuuint64_t strides[] = {row_bytes, seats.stride ? seats.stride : row_bytes * size[1]};
    const cuuint32_t box[] = {TILE, TILE, 1}, every[] = {1, 1, 1};
    const CUresult result =
        encode(&map->tensor_map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 3, weights, size, strides, box,
               every, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
               CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return cuda_status(result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue);
}
