/* One small net leaves most of a card idle, so the fused paths step several in each launch. Each
 * net has a seat: a slice of one allocation, which holds its state and all its scratch.
 *
 *   rows, shared    seat 0                       seat 1
 *   [ x ... y ]     [ weights moments scratch ]  [ weights moments scratch ]  ...
 *                     ^ blockIdx.y = 0             ^ blockIdx.y = 1
 *
 * Once the card is busy, more seats would only take memory. The trainer then gives the other nets
 * their turn afterwards. */
#ifndef MLPC_KERNELS_CUDA_RUNTIME_SEATS_H
#define MLPC_KERNELS_CUDA_RUNTIME_SEATS_H

#include "kernels/cuda/runtime/context.h"

/* For a fused path. It follows from the plan and the kind of card, as the order of sums depends on
 * it. */
int cuda_seats(const Cuda *);
/* The fewest seats that take no more turns than `most` would, so that the last turn is full too. */
int even_seats(int members, int most);

Status cuda_assign(Backend *, int seat, const SeatPlan *);
Status cuda_keep(Backend *, const bool *marked);
/* A lone net's STATE_KEPT is allocated on first use, so that a net without validation has none. */
Status cuda_allocate_kept(Cuda *);

#endif
